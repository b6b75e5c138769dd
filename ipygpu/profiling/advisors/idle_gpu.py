"""The advice for a GPU that has nothing to do, by what the host was doing meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling import profilers
from ipygpu.profiling.advisors import evidence
from ipygpu.profiling.advisors.fixes import NO_ADVICE, can_compile, fix_for
from ipygpu.profiling.analysis import idle
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.functions import Ranges
from ipygpu.profiling.analysis.idle import Cause
from ipygpu.profiling.analysis.operations import Op, by_time, ops_on
from ipygpu.profiling.traces.model import Function, Kind
from ipygpu.profiling.traces.names import short_name

SHOW_THE_LINES = Fix("Run the code under %%gpuprofile, which times each of its lines.")
BLOCKING = (Cause.COPY, Cause.SYNCHRONISATION, Cause.ALLOCATION)
_ON_THE_HOST = (*BLOCKING, Cause.LAUNCHING, Cause.CPU_OPS, Cause.PYTHON)
_SHORT_KERNEL_NS = 30_000
_NOTABLE_SHARE = 0.15
_NAMED_SHARE = 0.25
"""Of a cause's time: the least that a function must have in order to be named."""


class Advice(NamedTuple):
    title: str
    facts: list[Evidence]
    fix: Fix


def main_cause(capture: AnalysedCapture) -> Cause | None:
    """Of those that have no part of their own in the breakdown."""
    if not capture.idle:
        return None
    cause = max(_ON_THE_HOST, key=lambda cause: capture.idle[cause].total)
    return cause if capture.idle[cause].total else None


def gpu_idle(capture: AnalysedCapture) -> Iterator[Finding]:
    """The second cause, where the host is not the first."""
    cause = main_cause(capture)
    if capture.bottleneck in ("host", "unknown", "startup", "compile") or cause is None or not capture.is_typical:
        return
    if capture.idle[cause].total >= _NOTABLE_SHARE * capture.analysis.split.total and not is_unseen(capture, cause):
        title, facts, fix = advise(capture, cause)
        yield Finding("gpu-idle", "info", title, tuple(facts), fix, capture.framework)


def is_unseen(capture: AnalysedCapture, cause: Cause) -> bool:
    return cause is Cause.PYTHON and place(capture, cause) is None


def advise(capture: AnalysedCapture, cause: Cause) -> Advice:
    if cause is Cause.LAUNCHING:
        title, facts, fix = _launching(capture)
    elif cause in BLOCKING:
        title, facts, fix = _blocking(capture, cause)
    elif cause is Cause.CPU_OPS:
        title, facts, fix = _on_the_cpu(capture)
    else:
        title, facts, fix = _python(capture)
    time = capture.idle[cause].total
    last = evidence.could_save(capture, time, "this leaves the GPU idle")
    if fix in (NO_ADVICE, SHOW_THE_LINES):
        last = Evidence("GPU idle", evidence.captured(capture, time))
    return Advice(title, [*facts, *([] if cause is Cause.LAUNCHING else _where(capture, cause)), last], fix)


def place(capture: AnalysedCapture, cause: Cause) -> tuple[Function, float] | None:
    """The function, or else the annotation, that has most of a cause's time. That time comes with it."""
    return _most_in(capture, cause, capture.functions) or _most_in(capture, cause, capture.annotations)


def _most_in(capture: AnalysedCapture, cause: Cause, ranges: Ranges) -> tuple[Function, float] | None:
    found = ranges.most_of(capture.idle[cause])
    return found if found and found[1] >= _NAMED_SHARE * capture.idle[cause].total else None


def _where(capture: AnalysedCapture, cause: Cause) -> list[Evidence]:
    found = [_most_in(capture, cause, ranges) for ranges in (capture.functions, capture.annotations)]
    return [Evidence("where", evidence.of_function(function)) for function, _ in filter(None, found)]


def longest_call(capture: AnalysedCapture, cause: Cause) -> Op | None:
    kind = {Cause.SYNCHRONISATION: Kind.WAIT, Cause.CPU_OPS: Kind.OP}.get(cause, Kind.LAUNCH)
    calls = ops_on(capture.trace, None, kind, capture.idle[cause])
    return min(calls, key=by_time, default=None)


def _launching(capture: AnalysedCapture) -> Advice:
    kernels = capture.kernels
    facts = [Evidence("kernels", evidence.how_many(capture, kernels.count, kernels.time))] if kernels.count else []
    if kernels.is_graphed:
        facts.append(Evidence("already", "the code uses CUDA graphs"))
        fix = Fix("Use a larger batch, or bring more of the step into the graph.")
    elif kernels.is_compiled:
        facts.append(Evidence("already", "the code is compiled, at least in part"))
        fix = fix_for(capture, Problem.COMPILED_BUT_NOT_GRAPHED)
    elif can_compile(capture):
        fix = fix_for(capture, Problem.LAUNCH_OVERHEAD)
    else:
        fix = Fix("Use a larger batch, so that each kernel has more to do.")
    if kernels.count and kernels.mean < _SHORT_KERNEL_NS:
        title = "The kernels are so small that launching them takes longer than running them."
    else:
        title = "The GPU runs out of work while the CPU launches the next kernels."
    return Advice(title, facts, front_ends_fix(capture) or fix)


def front_ends_fix(capture: AnalysedCapture) -> Fix | None:
    loader = capture.loader
    if loader is None or loader.front_end is None:
        return None
    return profilers.of_any(loader.front_end).advise_on_overhead(loader, capture.framework)


def _blocking(capture: AnalysedCapture, cause: Cause) -> Advice:
    call = longest_call(capture, cause)
    facts = []
    if call:
        calls = ops_on(capture.trace, None, call.kind, capture.analysis.window)
        whole = next(op.time for op in calls if op.name == call.name)
        facts = [Evidence("call", f"{short_name(call.name)}, which blocks for {evidence.captured(capture, whole)}")]
    if cause is Cause.ALLOCATION:
        return Advice("The GPU waits while memory is allocated and freed.", facts, fix_for(capture, Problem.ALLOCATING))
    if cause is Cause.SYNCHRONISATION:
        title = "The CPU keeps waiting for the GPU, which then has nothing queued."
        return Advice(title, facts, fix_for(capture, Problem.READING_RESULTS))
    blocked = idle.blocking_copy(capture.trace, capture.analysis, capture.idle[cause])
    if blocked is None:
        return Advice("A copy blocks the CPU while the GPU is idle.", facts, fix_for(capture, Problem.SLOW_COPIES))
    facts.append(
        Evidence("copy", f"{short_name(blocked.name)}, which itself takes {evidence.captured(capture, blocked.time)}")
    )
    if capture.kernels.is_graphed:
        facts.append(Evidence("caution", "it may be waiting for a CUDA graph, whose kernels a profiler can miss"))
    if "-> Pageable" in blocked.name:
        fix = Fix(
            "A copy to pageable memory waits for all the work before it. Read those values less often, "
            "or copy them into pinned memory without blocking, and use them later."
        )
    else:
        fix = fix_for(capture, Problem.PAGEABLE_COPIES if "Pageable ->" in blocked.name else Problem.SLOW_COPIES)
    return Advice("A copy blocks the CPU while the GPU is idle.", facts, fix)


def _on_the_cpu(capture: AnalysedCapture) -> Advice:
    op = longest_call(capture, Cause.CPU_OPS)
    facts = [Evidence("operation", f"{short_name(op.name)}, {evidence.captured(capture, op.time)}")] if op else []
    fix = Fix("Move that work to the GPU or, if it prepares the batches, into the input pipeline.")
    return Advice("The GPU waits while operations run on the CPU.", facts, fix)


def _python(capture: AnalysedCapture) -> Advice:
    if found := _most_in(capture, Cause.PYTHON, capture.functions):
        name = evidence.quoted(found[0].name)
        fix = Fix(f"Make {name} cheaper, or run it ahead in another process, so that it overlaps with the GPU's work.")
        return Advice(f"The GPU waits while {name} runs.", [], fix)
    spans = capture.idle[Cause.PYTHON]
    if capture.cell or capture.functions.own_times(spans).sum() > spans.total / 2:
        return Advice("The GPU waits for Python, and no one function stands out.", [], NO_ADVICE)
    return Advice("The time goes on code that this capture does not show.", [], SHOW_THE_LINES)
