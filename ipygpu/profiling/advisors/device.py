"""The advisors for a cell that is limited by the GPU's kernels or by its copies."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.display.words import percent
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors import evidence
from ipygpu.profiling.advisors.fixes import NO_ADVICE, can_compile, fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.kernels import REDUCED
from ipygpu.profiling.analysis.operations import by_time, ops_on
from ipygpu.profiling.traces.model import Kind

_WORTH_ADVICE = 0.2
"""Of the time: the least that the kernels in question must take."""
_WORTH_FUSING = 0.3
_MOSTLY_UNUSED = 0.1
_NOTABLE_COPIES = 0.05
_FIRST_TENSOR_CORES, _FIRST_BFLOAT16 = (7, 0), (8, 0)

_Advice = tuple[list[Evidence], Fix]


def device_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "device":  # that is the aim, so it is no warning
        return
    reasons, fix = _lower_precision(capture) or _fusing(capture) or ([], NO_ADVICE)
    facts = (*evidence.longest_op(capture, "top kernel", Kind.KERNEL), *_precision(capture), *reasons)
    title = "The GPU's own work takes most of the time."
    yield Finding("device-bound", "info", title, facts, fix, capture.framework)


def _precision(capture: AnalysedCapture) -> list[Evidence]:
    kernels = capture.kernels
    if kernels.precision is None or kernels.tensor_core_share is None:
        return []
    matrices = f"{percent(kernels.matrix_time / kernels.time)} of the kernels' time"
    return [
        Evidence("matrices", f"products and convolutions take {matrices}, mostly in {kernels.precision}"),
        Evidence("tensor cores", f"{percent(kernels.tensor_core_share)} of the kernels' time"),
    ]


def _lower_precision(capture: AnalysedCapture) -> _Advice | None:
    kernels, total, capability = capture.kernels, capture.analysis.split.total, capture.capability
    if (double := kernels.time_in("float64")) >= _WORTH_ADVICE * total:
        fix = Fix("Use float32, unless you need the digits of float64. NumPy's arrays are float64 by default.")
        return [evidence.could_save(capture, double, "those kernels take")], fix
    single = kernels.time_in("float32", "TF32")
    if single < _WORTH_ADVICE * total or kernels.time_in(*REDUCED) > _MOSTLY_UNUSED * kernels.matrix_time:
        return None
    if capability and capability < _FIRST_TENSOR_CORES:
        return [Evidence("this GPU", "has no tensor cores, so mixed precision would gain little")], NO_ADVICE
    has_bfloat16 = capability and capability >= _FIRST_BFLOAT16
    fix = fix_for(capture, Problem.COULD_USE_BFLOAT16 if has_bfloat16 else Problem.COULD_USE_FLOAT16)
    return [evidence.could_save(capture, single, "those kernels take")], fix


def _fusing(capture: AnalysedCapture) -> _Advice | None:
    kernels, fix = capture.kernels, fix_for(capture, Problem.UNFUSED_KERNELS)
    is_worth_it = kernels.elementwise_time >= _WORTH_FUSING * capture.analysis.split.total
    if kernels.is_compiled or not (is_worth_it and fix.text and can_compile(capture)):
        return None
    share = percent(kernels.elementwise_time / kernels.time)
    return [
        Evidence("elementwise", f"such kernels take {share} of the kernels' time, and nothing is compiled"),
        evidence.could_save(capture, kernels.elementwise_time, "those kernels take"),
    ], fix


def transfer_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "transfer":
        return
    exposed, pageable = capture.analysis.split.parts["transfer"], _pageable_time(capture)
    if pageable > exposed / 2:
        reasons, fix = _pinning(capture, pageable)
    else:
        reasons = [evidence.could_save(capture, exposed, "the copies hold up the GPU")]
        fix = fix_for(capture, Problem.SLOW_COPIES)
    facts = (*evidence.longest_op(capture, "longest", Kind.TRANSFER), *reasons)
    yield Finding("transfer-bound", "warning", "Copies hold up the GPU.", facts, fix, capture.framework)


def pageable_copies(capture: AnalysedCapture) -> Iterator[Finding]:
    """With no steps, they are most likely the model's weights, which are copied once."""
    time = _pageable_time(capture)
    if (
        capture.bottleneck != "transfer"
        and capture.analysis.steps
        and time > _NOTABLE_COPIES * capture.analysis.split.total
    ):
        facts, fix = _pinning(capture, time)
        title = "The GPU waits for copies from pageable memory."
        yield Finding("pageable-copies", "info", title, tuple(facts), fix, capture.framework)


def _pageable_time(capture: AnalysedCapture) -> int:
    analysis = capture.analysis
    copies = ops_on(capture.trace, analysis.busiest, Kind.TRANSFER, analysis.window)
    return min(analysis.split.parts["transfer"], sum(op.time for op in copies if "(Pageable ->" in op.name))


def _pinning(capture: AnalysedCapture, time: int) -> _Advice:
    return [
        Evidence("pageable", f"{evidence.captured(capture, time)} goes on copies from memory that is not pinned"),
        evidence.could_save(capture, time, "those copies hold up the GPU"),
    ], fix_for(capture, Problem.PAGEABLE_COPIES)


def startup_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "startup":
        return
    calls = ops_on(capture.trace, None, Kind.LAUNCH, capture.analysis.startup)
    longest = sorted(calls, key=by_time)[:3]
    facts = (
        Evidence("starting up", evidence.amount_of(capture, "startup")),
        *(Evidence("inside", f"{words.shortened(op.name, 72)}, for {words.duration(op.time)}") for op in longest),
        Evidence("why", "CUDA creates its context, and loads each library and kernel, in the first call that needs it"),
    )
    fix = Fix("Run the code once before you profile it, in the same process. A process pays this cost only once.")
    yield Finding("startup-bound", "warning", "The capture is mostly CUDA's start-up.", facts, fix, capture.framework)
