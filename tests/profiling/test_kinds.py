"""Telling communication from compute, by the names that the libraries give their kernels."""

import pytest

from ipygpu.profiling.traces import kinds
from ipygpu.profiling.traces.model import Kind

COLLECTIVES = """
ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<(unsigned long)4096>)
ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)
_Z42ncclKernel_AllReduce_RING_LL_Sum_int8_tP11ncclDevCommmP8ncclWork
ncclDevKernel_Generic_1
void rccl_main_kernel<false>(ncclDevComm*, unsigned long, ncclWork*)
rcclGenericKernel
mscclKernel_Sum_half_Simple_false(ncclDevComm*, mscclAlgo*, mscclWork*)
void mscclpp::executionKernel<__half, mscclpp::LL16Packet>(int, __half*)
void allreduce7<__half>(__half*, __half*)
void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)
void sglang::cross_device_reduce_2stage<__half, 4>(sglang::RankData*)
void quickreduce::allreduce_prototype_twoshot<quickreduce::AllReduceTwoshot<__half>>(__half const*)
_ZN5aiter26cross_device_reduce_2stageIDF16bLi8ELb0EEEvPNS_8RankDataES2_NS_11RankSignalsEPNS_6SignalEPT_ii
_ZN5aiter10ar_ll_gfx9IDF16bLi2ELi256EEEvPKPT_S2_PKS1_miPjm
void aiter::reduce_scatter_cross_device_store<std::bfloat16_t, 8>(aiter::RankData*)
local_device_load_rmsnorm_512n
allgather_vec
EpDispatchIntraNodeKernel_bf16
void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8, true>(AllReduceParams)
moeA2ADispatchKernel
void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<(Pattern)1>(Params)
oneshotAllreduceFusionKernel
void deep_ep::internode_ll::dispatch<(bool)1, (bool)1, (int)6144>(void *, void *, int *)
_ZN7deep_ep9intranode7combineI13__nv_bfloat16Li8EEEvPT_
void hybrid_ep::dispatch_kernel<unsigned short>(Params)
c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)
void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)
void <unnamed>::two_shot_all_reduce_kernel_inplace<float, 16>(float**)
_ZN12_GLOBAL__N_126one_shot_all_reduce_kernelIfLi16EEEvPPT_
_triton_symm_mem_barrier
_triton_all_to_all_fwd
void userbuffers_fp16_sum_inplace_gpu_rw_ag<8>(int, int)
kuserbuffers_pushrecv
void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)
nvshmemi_proxy_rma_entrypoint_blocking(void*, void*)
void stream_executor::gpu::RaggedAllToAllKernelImpl<8l>(void const*)
void stream_executor::gpu::MultiGpuBarrierKernelImpl<(PlatformType)0>(long, long)
void stream_executor::gpu::AllReduceKernelImpl<float>(Params)
"""
COMPUTE = """
void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)
void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>(at::native::ReduceOp<float>)
void at::native::vectorized_gather_kernel<16, long>(char*)
void at::native::detail::chunk_cat_cuda_kernel<float, c10::BFloat16>(c10::BFloat16**)
void at::native::(anonymous namespace)::indexSelectSmallIndex<float, long>(int)
row_small_reduce_kernel
SmallGatherKernel
_Z19small_gather_kernelPf
FuncClampKernel
void softmax<BlockAllReduce<float>>(float*)
_Z7softmaxI9AllReduceIfEEvPf
_ZN5flash16flash_fwd_kernelINS_9AllreduceILi4EEEEEvv
_ZN47_GLOBAL__N__0a1b2c3d_16_all_reduce_test_cu_0a1b4fillEPf
block_all_reduce_sum_f32_kernel
void phi::GraphSendRecvCUDAKernel<float>(float const*)
triton_poi_fused_all_reduce_mul_3
triton_red_fused__to_copy_all_gather_into_tensor_reduce_scatter_tensor_0
input_reduce_scatter_fusion_2
loop_gather_fusion
void vllm::moe::moe_align_block_size_kernel<int>(int const*)
void moe_permute_row_map(int const*)
void moe::dev::finalize::finalizeKernelVecLoad<Params>(Params)
void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)
moeA2APrepareDispatchKernel
void hybrid_ep::scan<256, 108>(void const*)
kernel_consumer_gemm_reduce_scatter
void cub::CUB_200700_900_NS::DeviceReduceKernel<cccl::Policy>(int*)
Cijk_Ailk_Bljk_BBS_BH_MT256x224x64_MI16x16x1_3fa2a91
_Z999
_ZN
"""


@pytest.mark.parametrize(("names", "kind"), [(COLLECTIVES, Kind.COLLECTIVE), (COMPUTE, Kind.KERNEL)], ids=("yes", "no"))
def test_which_kernels_are_collectives(names, kind):
    assert [name for name in names.strip().splitlines() if kinds.of_kernel(name) != kind] == []
