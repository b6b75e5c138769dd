"""The verdict and the advice for each kind of trouble on a GPU, on constructed captures with exact answers."""

import pytest

from ipygpu.profiling.analysis import kernels
from tests.support.captures import span, xplane
from tests.support.gpu_runs import ALL_REDUCE, START, Host
from tests.support.lab import codes
from tests.support.profiles import advice, finding


def test_communication_is_exposed_only_where_nothing_computes_beside_it(load):
    host = Host()
    for _ in host.steps():
        host.launch("gemm", 30_000, takes=0)
        host.now += 20_000
        host.launch("void vllm::cross_device_reduce_1stage<__half, 4>(int)", 79_995, takes=0, stream=9)
        host.wait()
    found = load(host.saved()).to_dict()
    assert found["summary"] == "70% of each step waits for communication between ranks."
    assert [found["parts"][part] for part in ("device", "communication", "transfer")] == pytest.approx(
        [0.3, 0.7, 0], abs=1e-3
    )
    assert found["breakdown"]["transfer"] == found["parts"]["communication"]
    assert found["communication"] == {"count": 4, "total_ms": 319.98, "exposed_ms": 279.98, "hidden_ms": 40}
    assert (found["bottleneck"], found["devices"][0]["kernel_count"], found["kernels"]["count"]) == (
        "communication",
        8,
        4,
    )


def test_communication_that_is_hidden_costs_nothing(load):
    host = Host()
    for _ in host.steps():
        host.launch("gemm", 50_000)
        host.launch(ALL_REDUCE, 45_000, stream=9)
        host.wait()
    found = load(host.saved()).to_dict()
    assert (codes(found), found["parts"]["communication"]) == (["device-bound"], 0)


def test_the_gpu_that_computes_is_judged_and_not_the_one_that_waits_for_it(load):
    host = Host()
    host.launch(ALL_REDUCE, 100_000, device=0)
    host.launch("gemm", 90_000, device=1)
    assert load(host.saved()).bottleneck == "device"


def test_steps_are_timed_on_the_clock_of_the_last_gpu_to_finish(load):
    host = Host()
    for step in host.steps(5):
        host.launch("gemm", 1000, device=0)
        host.launch("gemm", 96_000, device=1)
        host.now += (35_000, 72_000, 96_000, 96_000, 20_000)[step]
    with host.within("ProfilerStep#5"):
        host.now += 30
    found = load(host.saved()).to_dict()
    assert found["steps"]["count"] == 5
    assert [found["steps"][key] for key in ("min_ms", "max_ms")] == pytest.approx([96, 96], abs=0.1)


def test_work_from_before_the_capture_is_not_the_first_steps(load):
    host = Host()
    host.events.append(span("kernel", "earlier", START, 50_000, 7, device=0, correlation=3))
    host.now += 100
    for _ in host.steps(2):
        host.launch("gemm", 60_000, stream=8)
    for event in host.events:
        if event["name"] == "gemm":
            event["ts"] += 50_000
    profile = load(host.saved())
    assert profile.to_dict()["steps"]["max_ms"] == pytest.approx(60, abs=0.2)
    assert "earlier" not in repr(profile)


def test_a_kernel_that_outlasts_the_steps_does_not_swallow_them(load):
    host = Host()
    for step in host.steps():
        if not step:
            host.launch("ncclDevKernel_SendRecv", 39_900, stream=9)
        host.launch("gemm", 9000)
        host.now += 10_000
    assert load(host.saved()).to_dict()["steps"]["min_ms"] == pytest.approx(10, abs=0.1)


def test_each_gpus_row_is_for_one_span(load):
    planes = {
        f"/device:GPU:{number}": {"Steps": [("1", start, length)], "Stream #1": [("k", start, 60)]}
        for number, start, length in ((0, 100, 80), (1, 5000, 100))
    }
    planes["/device:GPU:2"] = {"Stream #1": [("k", 9000, 60)]}
    text = " ".join(repr(load(xplane(planes))).split())
    assert "kernels outside them GPU 0 75% 25% 60 µs 1 0 GPU 1 60% 40% 60 µs 1 0 GPU 2 0% 100% 0 µs 0 1" in text


@pytest.mark.parametrize("call", ["cudaFree", "cudaMemGetInfo", "cuLibraryLoadData", "hipGetDeviceProperties"])
def test_start_up_is_known_whichever_call_it_hides_in(load, call):
    host = Host()
    host.call(call, 700_000)
    host.launch("gemm", 100, takes=200_000)
    host.now += 100_000
    host.launch("gemm", 100)
    found = load(host.saved()).to_dict()
    assert (found["bottleneck"], found["parts"]["startup"]) == ("startup", pytest.approx(0.9, abs=1e-3))
    assert found["breakdown"]["host"] == pytest.approx(0.9, abs=1e-3)
    assert f"inside: {call}, for 700 ms" in finding(found, "startup-bound")["evidence"]


def test_a_slow_call_that_comes_back_in_each_step_is_not_start_up(load):
    host = Host()
    for _ in host.steps():
        host.call("cudaFree", 150_000)
        host.launch("gemm", 10_000)
        host.wait()
    found = load(host.saved()).to_dict()
    assert (found["bottleneck"], found["parts"]["startup"]) == ("host", 0)
    assert "`cudaFree` blocks the CPU" in found["summary"]
    assert "empty_cache" in advice(found)


def test_a_launch_that_waits_for_room_in_the_queue_is_not_start_up(load):
    host = Host()
    host.launch("first", 90_000)
    host.launch("second", 10_000, takes=80_000)
    found = load(host.saved()).to_dict()
    assert (found["bottleneck"], found["parts"]["startup"]) == ("device", 0)


def test_a_function_is_named_and_a_call_that_waits_for_a_busy_gpu_is_not(load):
    host = Host()
    with host.python("train.py(1): <module>"):
        for _ in host.steps():
            with host.python("data.py(12): preprocess"):
                for _ in range(6):
                    with host.python("PIL/Image.py(2200): resize"):
                        host.now += 10_000
            with host.python("train.py(30): predict"), host.python("torch/nn/modules/module.py(9): _call_impl"):
                host.launch("gemm", 40_000)
                host.wait("cudaMemcpyAsync")
    profile = load(host.saved())
    found = profile.to_dict()
    assert found["summary"] == "The GPU is idle for 60% of each step while `preprocess` runs."
    first, second = found["lines"][:2]
    assert [first[key] for key in ("file", "line", "function", "ms", "gpu_idle_ms")] == [
        "data.py",
        12,
        "preprocess",
        240,
        240,
    ]
    assert (second["function"], second["waiting_ms"]) == ("predict", 160)
    assert found["gpu_idle_ms"]["blocking_copy"] < 0.1
    assert "cudaMemcpyAsync" not in str(found["findings"])
    assert profile.compare(profile).to_dict()["speedup"] == 1


def test_reading_each_result_is_a_synchronisation(load):
    host = Host()
    for _ in host.steps():
        with host.within("metrics.update"):
            for _ in range(50):
                host.launch("reduce", 20)
                host.wait()
                host.now += 60
    found = load(host.saved()).to_dict()
    assert found["summary"].endswith("because `cudaStreamSynchronize` blocks the CPU, under `metrics.update`.")
    assert ".item()" in advice(found)
    assert [found["lines"][0][key] for key in ("file", "line", "function")] == [None, None, "metrics.update"]


def test_an_operation_on_the_cpu_is_not_taken_for_launching(load):
    host = Host()
    for _ in host.steps():
        host.call("aten::linalg_svd", 80_000, "cpu_op")
        host.launch("gemm", 10_000)
        host.wait()
    found = load(host.saved()).to_dict()
    assert "operation: aten::linalg_svd, 79.8 ms a step" in finding(found, "host-bound")["evidence"]
    assert "compile" not in advice(found)


@pytest.mark.parametrize(
    ("capability", "op", "call", "expected", "absent"),
    [
        ((8, 0), "aten::add", "cudaLaunchKernel", "torch.compile", "graph"),
        ((6, 1), "aten::add", "cudaLaunchKernel", "larger batch", "compile"),
        ((8, 0), "Torch-Compiled Region: 0/0", "cudaLaunchKernel", "reduce-overhead", "torch.compile"),
        ((8, 0), "Torch-Compiled Region: 0/0", "cudaGraphLaunch", "into the graph", "reduce-overhead"),
    ],
)
def test_small_kernels_get_no_advice_that_is_already_taken(load, monkeypatch, capability, op, call, expected, absent):
    from ipygpu.frameworks.torch import profiler

    monkeypatch.setattr(profiler.TorchProfiler, "fixes", profiler.fixes_on("linux"))
    host = Host(capability)
    for _ in host.steps():
        host.copy("HtoD (Pinned -> Device)", 500, stream=9)
        with host.within(op, "cpu_op"):
            for _ in range(100):
                host.launch("add", 4, takes=40, call=call)
    found = load(host.saved()).to_dict()
    assert "kernels: 100 a step, of 4 µs on average" in finding(found, "host-bound")["evidence"]
    assert expected in advice(found)
    assert absent not in advice(found)


@pytest.mark.parametrize(
    ("capability", "kernel", "expected"),
    [
        ((7, 0), "volta_sgemm_128x64_nn", "torch.float16"),
        ((7, 5), "volta_sgemm_128x64_nn", "torch.float16"),
        ((8, 0), "ampere_sgemm_128x64_nn", "torch.bfloat16"),
        ((9, 0), "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", "torch.bfloat16"),
        ((8, 9), "void cutlass::Kernel<cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1>()", "Use float32"),
        ((6, 1), "maxwell_sgemm_128x64_nn", ""),
        ((8, 0), "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn", ""),
        ((7, 0), "volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn", ""),
        ((8, 0), "gemm_fusion_dot_12", ""),
        ((8, 0), "void embedding_lookup<float>(float*)", ""),
    ],
)
def test_a_lower_precision_is_advised_only_where_it_is_unused_and_the_gpu_has_it(load, capability, kernel, expected):
    host = Host(capability)
    for _ in host.steps():
        host.launch(kernel, 6000)
        host.launch("softmax", 4000)
    found = load(host.saved()).to_dict()
    assert (expected in advice(found)) if expected else not advice(found)
    assert ("bfloat16" in advice(found)) == (expected == "torch.bfloat16")
    assert ("could save: at most 6 ms a step (60%)" in str(found["findings"])) == bool(expected)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN", "bfloat16"),
        ("nvjet_hsh_128x256_64x4_2x1_v_bz_coopA_TNT", "float16"),
        ("turing_h1688gemm_256x128_ldg8_nn", "float16"),
        ("void implicit_convolve_sgemm<__half, __half, 128, 5>(int, float)", "float16"),
        ("void implicit_convolve_sgemm<float, float, 128, 5>(int, float)", "float32"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize64x64x8_stage3_warpsize1x4x1_ffma", "float32"),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_256x64_16x4_nn_align4>()", "TF32"),
        ("void cutlass::Kernel<cutlass_75_tensorop_f16_s1688gemm_f16_64x64_nn_align1>()", "float16"),
        ("sm90_xmma_gemm_e4m3e4m3_e4m3f32_f32_tn_n", "float8"),
        ("Cijk_Ailk_Bljk_BBS_BH_MT256x128x64_MI16x16x16x1", "bfloat16"),
        ("Cijk_Ailk_Bljk_HHS_BH_MT256x128x64_MI16x16x16x1", "float16"),
        ("Cijk_Ailk_Bljk_SB_MT128x128x16_SN", "float32"),
    ],
)
def test_the_precision_in_a_kernels_name(name, precision):
    assert kernels.precision_of(name) == precision


@pytest.mark.parametrize(
    ("memory", "copying", "code", "pins"),
    [
        ("Pageable", 6000, "transfer-bound", True),
        ("Pinned", 6000, "transfer-bound", False),
        ("Pageable", 1000, "pageable-copies", True),
        ("Pinned", 1000, "device-bound", False),
    ],
)
def test_pinning_is_advised_only_for_pageable_memory(load, memory, copying, code, pins):
    host = Host()
    for _ in host.steps():
        host.copy(f"HtoD ({memory} -> Device)", copying)
        host.launch("gemm", 10_000 - copying)
    found = load(host.saved()).to_dict()
    assert (codes(found)[-1], "pin_memory" in advice(found)) == (code, pins)


@pytest.mark.parametrize(
    ("lost", "bottleneck", "is_said"), [(1, "device", False), (20, "device", True), (300, "unknown", True)]
)
def test_events_with_no_time_are_counted_and_mentioned_when_they_matter(load, lost, bottleneck, is_said):
    host = Host()
    for _ in host.steps():
        for _ in range(100):
            host.launch("gemm", 100, takes=100)
    for event in [event for event in host.events if event["cat"] == "kernel"][:lost]:
        event.update(ts=0, dur=0)
    profile = load(host.saved())
    found = profile.to_dict()
    assert (found["events_left_out"], found["bottleneck"], "events-left-out" in codes(found)) == (
        lost,
        bottleneck,
        is_said,
    )
    assert found["capture"]["duration_ms"] == pytest.approx(40, abs=0.2)
    assert "with impossible times" in profile.to_html()


def test_counters_are_no_failure_of_cupti(load):
    host = Host()
    host.call("cudaLaunchKernel", 900_000)
    host.call("gemm", 900_000, "cuda_profiler_range")
    found = load(host.saved()).to_dict()
    assert (found["bottleneck"], codes(found)) == ("unknown", ["counter-mode", "no-steps"])


def test_the_gaps_between_queued_kernels_are_not_blamed_on_the_wait_for_them(load):
    host = Host()
    host.call("cudaGraphLaunch", 10)
    host.events += [span("kernel", "add", host.now + 5 * index, 2, 7, device=0) for index in range(1000)]
    host.call("cudaDeviceSynchronize", 5000)
    idle = load(host.saved()).to_dict()["gpu_idle_ms"]
    assert (idle["launching"], idle["synchronisation"]) == pytest.approx((3, 0), abs=0.02)


@pytest.mark.parametrize(("calls", "is_advised"), [(100, True), (1, False)])
def test_a_function_that_is_jitted_already_is_not_told_to_be(load, calls, is_advised):
    host = [("PjitFunction(step)", 50 * index, 40) for index in range(calls)]
    stream = [("fusion", 50 * index, 4) for index in range(100)]
    found = load(xplane({"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #1": stream}})).to_dict()
    assert ("jax.jit" in advice(found), "larger batch" in advice(found)) == (is_advised, True)
