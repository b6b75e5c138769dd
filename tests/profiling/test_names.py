"""Short names, in the tables and on the timeline, and which bars the timeline keeps."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipygpu.profiling.traces.names import short_name, short_names
from tests.support.captures import kineto, span, torch_steps
from tests.support.properties import untimed

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<{}, at::native::{}, std::array<char*, 2ul> >(int, char*)"
EIGEN = (
    "Eigen::internal::EigenMetaKernel<Eigen::TensorEvaluator<Eigen::TensorAssignOp<Eigen::TensorMap<Eigen::Tensor<"
    "Eigen::half, 1, 1, long>, 16, Eigen::MakePointer>, Eigen::TensorConversionOp<Eigen::half, Eigen::TensorMap<"
    "Eigen::Tensor<{} const, 1, 1, long>, 16, Eigen::MakePointer> const> const> const, Eigen::GpuDevice>, long>(long)"
)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        (
            ELEMENTWISE.format(4, "BinaryFunctor<float, float, at::native::binary_internal::MulFunctor<float> >"),
            "vectorized_elementwise_kernel<MulFunctor, float>",
        ),
        (
            ELEMENTWISE.format("(int)4", "<unnamed>::exp_kernel(at::Iterator &)::[lambda(c10::Half) (instance 1)]"),
            "vectorized_elementwise_kernel<exp_kernel, Half>",
        ),
        ("void " + EIGEN.format("float"), "EigenMetaKernel<TensorConversionOp, half, float>"),
        ("launch of " + EIGEN.format("bool"), "launch of EigenMetaKernel<TensorConversionOp, half, bool>"),
        ("void cutlass::Kernel2<cutlass_80_gemm_tn>(cutlass_80_gemm_tn::Params)", "cutlass_80_gemm_tn"),
        ("std::enable_if<!(false), void>::type (anonymous namespace)::gemv<float, 4>(float*)", "gemv<float>"),
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", "ncclKernel_AllReduce_RING_LL_Sum_float"),
        ("void ns::cut_off<ns::Functor<float, ns::", "cut_off<Functor, float>"),
        ("_ZN7cutlass6KernelINS_4conv12ImplicitGemmILi64EEEEEvNT_6ParamsE", "cutlass conv ImplicitGemm Params"),
        ("MatMul:MatMul", "MatMul"),
        ("model/" + "block/" * 20 + "dense/Cast:Cast", "…/" + "block/" * 10 + "dense/Cast"),
    ],
)
def test_a_label_says_what_the_kernel_does(name, label):
    assert short_name(name) == label


@pytest.mark.parametrize(
    "name",
    [
        *("aten::mm", "PjitFunction(step)", "Memcpy HtoD (Pageable -> Device)", "Iterator::Map::Batch", "nccl:reduce"),
        *("torch::autograd::CppNode<Mine>", "Tesla V100-SXM2-16GB", "AMD Radeon(TM)", "GPU_0_bfc", "_Z", ""),
    ],
)
def test_other_names_stay(name):
    assert short_name(name) == name


def test_alike_names_show_where_they_differ():
    names = [ELEMENTWISE.format(width, "FillFunctor<float>") for width in (2, 4)]
    assert list(short_names(names).values()) == [
        f"vectorized_elementwise_kernel<FillFunctor, float> [{width}]" for width in (2, 4)
    ]
    labels = short_names(f"replica_{number}/{'layer/' * 20}Cast" for number in (4, 6))
    assert [label.rpartition("/")[2] for label in labels.values()] == ["Cast [replica_4]", "Cast [replica_6]"]


@untimed
@given(st.lists(st.lists(st.sampled_from(["void ", "f", "<", ">", "(", ")", "::", " #1", " [f]", "/", "x" * 70]))))
def test_labels_are_short_and_distinct(pieces):
    names = {"".join(name) for name in pieces}
    labels = short_names(names)
    assert len(set(labels.values())) == len(names)
    assert all(len(label) <= 72 for label in labels.values())


def test_hostile_names_get_distinct_labels():
    """They are so long that a pattern which backtracks would not end."""
    runs = ("<", "(", "a", "a:", "a::", "_1", "a<b,", "9", "lambda(", "S")
    names = [f"{start}{run * 100_000})" for start in ("", "void f<", "_Z") for run in runs]
    names += [f"{'x' * 80}{'.' * (number % 100)}{'-' * (number // 100)}" for number in range(5000)]
    assert len(set(short_names(names).values())) == len(names)


def test_tables_keep_the_whole_name_within_reach(load):
    names = ["void " + EIGEN.format(kind) for kind in ("float", "bool")]
    profile = load(kineto([span("kernel", name, 100 + 50 * n, 40, 7, device=0) for n, name in enumerate(names)]))
    assert "EigenMetaKernel<TensorConversionOp, half, bool>" in repr(profile)
    assert "--json has them whole" in repr(profile)
    assert {op["name"] for op in profile.to_dict()["top_ops"]} == set(names)
    assert names[1].replace("<", "&lt;").replace(">", "&gt;") in profile.to_html()


def hovers(chart):
    return {text for series in chart["data"] for text in series["customdata"]}


def test_the_longest_kernel_and_every_gpu_are_on_a_crowded_timeline(load):
    events = [span("kernel", "tiny", 100 + 2 * number, 1, 7, device=0) for number in range(20_000)]
    events += [span("kernel", "ncclKernel_AllReduce", 100, 10**6, stream, device=0) for stream in range(10, 17)]
    events += [span("kernel", "tiny", 100, 1, 7, device=device) for device in range(1, 8)]
    events += [
        span("kernel", name, start, length, 8, device=0)
        for name, start, length in (("tiny", 5000, 1), ("<b>", 5001, 3), ("tiny", 5004, 1))
    ]
    profile = load(kineto(events))
    chart = profile._timeline().plotly()
    notes = [note["text"] for note in chart["layout"]["annotations"]]
    assert {"GPU 0: stream 8", *(f"GPU {device}: stream 7" for device in range(1, 8))} <= set(notes)
    assert "<b>Longest kernel: 3 µs</b><br>&lt;b&gt;" in notes
    assert "&lt;b&gt;<br>3 µs" in hovers(chart), "it is not joined with its neighbours"
    picture = base64.b64decode(profile.to_html().rpartition("base64,")[2].partition('"')[0]).decode()
    assert "Longest kernel: 3 µs, &lt;b&gt;" in picture


def test_a_gpu_that_worked_outside_the_steps_is_named(load):
    events = torch_steps(computing=900)
    events.append(span("gpu_memcpy", "Memcpy HtoD", events[0]["ts"] - 5000, 10, 7, device=1))
    notes = load(kineto(events))._timeline().plotly()["layout"]["annotations"]
    assert "GPU 1: busy only at other times" in [note["text"] for note in notes]


def test_a_hover_says_when_a_bar_is_not_one_whole_event(load):
    events = [span("cpu_op", "outer", 100, 10**6), span("cpu_op", "inner", 400, 999_000)]
    events += [span("kernel", "tiny", 100 + number, 0.25, 7, device=0) for number in range(8000)]
    found = hovers(load(kineto(events))._timeline().plotly())
    assert {"outer<br>300 µs of a 1 s call", "inner<br>999 ms"} <= found
    assert any(text.startswith("tiny<br>0.25 µs, joined with ") for text in found)
