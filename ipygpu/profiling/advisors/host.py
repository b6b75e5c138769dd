"""The advisor for a cell that is limited by the CPU: by a slow line, by many small calls, or by its arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import duration, percent
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors import evidence, idle_gpu
from ipygpu.profiling.advisors.fixes import NO_ADVICE, fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.traces.model import Function, Kind

_MOSTLY_PYTHON_SHARE = 0.8
_NOTABLE_SHARE = 0.25
_SHORT_CALL_NS = 500_000
_LONG_OPS_SHARE = 0.3
_CALLING_SHARE = 0.2
_SLOW_LINE_NS = 2_000_000
_LEAST_TIME_NS = 100_000_000
_LEAST_TIME_WITHOUT_STEPS_NS = 500_000_000
_SHORT_STEP_NS = 5_000_000
_MANY_STEPS = 1000

_Advice = tuple[Severity, str, list[Evidence], Fix]


def host_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck == "host":
        severity, title, facts, fix = (
            _many_calls(capture) or _on_a_gpu(capture) or _slow_line(capture) or _otherwise(capture)
        )
        yield Finding("host-bound", severity, title, tuple(facts), fix, capture.framework)


def slow_line(capture: AnalysedCapture) -> tuple[Line, float] | None:
    """A line whose own Python takes a notable share of the time."""
    found = capture.costliest("python")
    if found is None or capture.cell is None:
        return None
    if found[0].python < (_LEAST_TIME_NS if capture.cell.split.steps else _LEAST_TIME_WITHOUT_STEPS_NS):
        return None
    if found[0].calls > _CALLING_SHARE * found[0].captured:  # its Python is the framework's own
        return None
    return found if found[0].python / max(1, capture.cell.split.steps) >= _SLOW_LINE_NS else None


def _slow_line(capture: AnalysedCapture) -> _Advice | None:
    if not ((found := slow_line(capture)) and capture.cell):
        return None
    line, steps = found[0], capture.cell.split.steps
    facts = [*evidence.of_line(line), Evidence("its time", evidence.amount(line.judged, steps))]
    if capture.framework is None:
        return "info", "One line takes much of the time.", facts, NO_ADVICE
    facts.append(evidence.could_save_share(line.python / capture.cell.split.total, "that line's own Python"))
    text = f"Make {evidence.name_of(line)} cheaper" + (", or run it less often." if steps else ".")
    if line.place.is_generator:
        text += " If it makes the batches, loop over them with ipygpu.steps(), and its time will count as input."
    return "warning", "One line of Python takes much of the time.", facts, Fix(text)


def _many_calls(capture: AnalysedCapture) -> _Advice | None:
    """On a GPU, the kernels' size is the evidence. On the CPU, it is the number of calls."""
    analysis, cell = capture.analysis, capture.cell
    captured = analysis.split
    if analysis.devices or not captured.steps or not capture.split.steps or cell is None:
        return None
    calls, step = capture.operations.calls / captured.steps, cell.mean_step or 0
    are_small = (
        calls and step / calls < _SHORT_CALL_NS and capture.operations.in_long_ops < _LONG_OPS_SHARE * captured.total
    )
    if calls >= capture.profiler.many_calls and are_small and not slow_line(capture):
        found = capture.costliest("host")
        facts = [
            *(evidence.of_line(found[0]) if found else ()),
            Evidence("calls", f"{calls:,.0f} a step, taking {duration(step / calls)} each"),
            evidence.could_save_share(
                1 - capture.operations.in_long_ops / captured.total, "all but the long operations"
            ),
        ]
        return (
            "warning",
            "Each step runs one small operation at a time.",
            facts,
            fix_for(capture, Problem.LAUNCH_OVERHEAD),
        )
    if fix := for_short_steps(capture):
        facts = [Evidence("steps", f"{cell.step_count:,}, of {duration(step)} each")]
        return "warning", "The steps are so short that starting one takes longer than its work.", facts, fix
    return None


def blames_small_calls(capture: AnalysedCapture) -> bool:
    return _many_calls(capture) is not None


def for_short_steps(capture: AnalysedCapture) -> Fix | None:
    cell = capture.cell
    if cell and cell.mean_step and cell.step_count >= _MANY_STEPS and cell.mean_step < _SHORT_STEP_NS:
        return None if capture.split.cpu_computes or slow_line(capture) else idle_gpu.front_ends_fix(capture)
    return None


def _on_a_gpu(capture: AnalysedCapture) -> _Advice | None:
    """A timed line is a better place to name than anything in the trace, unless a call into CUDA is to blame."""
    cause = idle_gpu.main_cause(capture)
    if cause is None or (slow_line(capture) and not (cause in idle_gpu.BLOCKING and capture.is_typical)):
        return None
    title, facts, fix = idle_gpu.advise(capture, cause)
    found = capture.costliest("host")
    return "warning", title, [*(evidence.of_line(found[0]) if found else ()), *facts], fix


def _otherwise(capture: AnalysedCapture) -> _Advice:
    analysis, split = capture.analysis, capture.split
    between = [Evidence("between operations", f"{percent(split.share('other'))} of the time")]
    if not analysis.devices and split.cpu_computes:
        facts = evidence.longest_op(capture, "top operation", Kind.OP) + evidence.cpu_use(capture)
        return "info", "The arithmetic runs on the CPU.", facts, NO_ADVICE
    if capture.cell is None and capture.lines and capture.lines[0].time >= _NOTABLE_SHARE * split.total:
        place = capture.lines[0].place
        where = Evidence("where", evidence.of_function(Function(place.file, place.line, place.function)))
        return "info", "One part of the code takes much of the time.", [where, *between], NO_ADVICE
    if capture.cell is None and not capture.functions.lanes and split.share("other") >= _MOSTLY_PYTHON_SHARE:
        title = "The time goes on code that this capture does not show."
        return "warning", title, between + evidence.cpu_use(capture), idle_gpu.SHOW_THE_LINES
    return "info", "The time goes on Python and on small calls.", between, NO_ADVICE
