"""Evidence that several advisors give."""

from __future__ import annotations

from ipygpu.display import words
from ipygpu.display.words import duration, percent
from ipygpu.findings import Evidence
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.layers import ON_DEVICE
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.operations import by_time, ops_on
from ipygpu.profiling.analysis.whole_cell import CellAnalysis
from ipygpu.profiling.traces.model import Function, Kind
from ipygpu.profiling.traces.names import short_name

_WORKING_SHARE = 0.1


def amount(nanoseconds: float, steps: int) -> str:
    return f"{duration(nanoseconds / steps)} a step" if steps else f"{duration(nanoseconds)} in all"


def amount_of(capture: AnalysedCapture, part: str) -> str:
    return amount(capture.time_of(part), capture.split.steps)


def captured(capture: AnalysedCapture, nanoseconds: float) -> str:
    """For a time within the captured steps."""
    return amount(nanoseconds, capture.analysis.split.steps)


def how_many(capture: AnalysedCapture, count: int, time: float) -> str:
    """For events within the captured steps, which take `time` in all."""
    steps = capture.analysis.split.steps
    number = f"{count / steps:,.0f} a step" if steps else f"{count:,}"
    return f"{number}, of {duration(time / count)} on average"


def could_save(capture: AnalysedCapture, nanoseconds: float, because: str) -> Evidence:
    share = percent(min(1, nanoseconds / max(1, capture.analysis.split.total)))
    return Evidence("could save", f"at most {captured(capture, nanoseconds)} ({share}), which is how long {because}")


def could_save_share(share: float, what: str) -> Evidence:
    return Evidence("could save", f"at most {percent(min(1, share))} of the time, which is {what}")


def quoted(name: str) -> str:
    return f"`{words.shortened(name, 72)}`"


def of_function(function: Function) -> str:
    if not function.file:
        return f"under the annotation {quoted(function.name)}"
    name = "" if function.name == "<module>" else f"{quoted(function.name)}, "
    return f"{name}line {function.line} of {function.file[-120:]}"


def name_of(line: Line) -> str:
    """As a sentence names it."""
    if not line.place.file:  # an annotation
        return quoted(line.place.function)
    if line.place.function != "<module>":
        return f"`{line.place.function}`, line {line.place.line}"
    return f"line {line.place.line}" if line.is_in_own_cell else f"line {line.place.line} of {line.file_title}"


def of_line(line: Line) -> list[Evidence]:
    function = "" if line.place.function == "<module>" else f"`{line.place.function}`, "
    where = f"{function}line {line.place.line} of {line.file_title}"
    return [Evidence("where", text) for text in (where, words.shortened(line.source.strip(), 100)) if text]


def slow_start(cell: CellAnalysis) -> str:
    return "the first epoch is" if cell.cell.details.epochs > 1 else "the first steps are"


def longest_op(capture: AnalysedCapture, label: str, kind: Kind) -> list[Evidence]:
    """Work on a GPU is that of the one which the verdict is about."""
    analysis = capture.analysis
    ops = [op for op in capture.operations.steady_ops if op.kind == kind and not op.on_device]
    if analysis.busiest and kind in ON_DEVICE:
        ops = ops_on(capture.trace, analysis.busiest, kind, analysis.window) or ops
    op = min(ops, key=by_time, default=None)
    return [Evidence(label, f"{short_name(op.name)}, {captured(capture, op.time)}")] if op else []


def profiler_errors(capture: AnalysedCapture) -> list[Evidence]:
    return [Evidence("profiler", line[:300]) for line in capture.profiler_errors[:3]]


def cpu_use(capture: AnalysedCapture) -> list[Evidence]:
    """The answer to "why is my CPU at 30%?"."""
    notes, threads = capture.notes, capture.threads
    if not capture.is_typical:  # these figures are for the captured span
        return []
    if working := sum(share >= _WORKING_SHARE for share in threads):
        who = f"{words.count(working, 'thread')} worked, the busiest for {percent(threads[0])} of the time"
    else:
        who = "no thread worked for even a tenth of the time"
    if notes is None or notes.cores is None or notes.cores_used is None:
        return [Evidence("CPU", f"according to the trace, {who}")] if threads else []
    used, cores = min(notes.cores_used, notes.cores), max(notes.cores, 0.01)
    if used > 0.85 * cores:
        why = "The cores are full, so more threads won't help."
    elif working and threads[0] > 0.8:
        why = "A thread can fill only one core, and the other cores wait for it."
    elif capture.bottleneck == "device":
        why = "The CPU waits for the GPU, as it should."
    else:
        why = "The threads wait for something, or other programs have the cores."
    return [Evidence("CPU", f"{used:.1f} of {cores:.3g} cores in use ({percent(used / cores)}); {who}. {why}")]
