"""Advisors for what the figures leave out."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.display.words import duration, percent
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.profiler import TraceFormat
from ipygpu.profiling.advisors import evidence
from ipygpu.profiling.advisors.fixes import NO_ADVICE
from ipygpu.profiling.analysis.capture import AnalysedCapture

_NOTABLE_NS = 200_000_000
_UNLIKE_RATIO, _UNLIKE_NS = 1.5, 2_000_000
_LONGEST_LOOP = 12
_NOTABLE_LOSS = 0.01


def capture_incomplete(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.analysis.devices and capture.profiler_errors:
        title, facts = "The capture may lack some events.", tuple(evidence.profiler_errors(capture))
        fix = Fix("Treat the figures as lower bounds. A shorter capture drops fewer events.")
        yield Finding("capture-incomplete", "warning", title, facts, fix, capture.framework)


def events_left_out(capture: AnalysedCapture) -> Iterator[Finding]:
    trace = capture.trace
    on_host = sum(len(lane.ops) for lane in trace.lanes if not lane.device) + trace.untimed_on_host
    shares = {"GPU": capture.lost_share, "CPU": trace.untimed_on_host / max(1, on_host)}
    if max(shares.values()) < _NOTABLE_LOSS:
        return
    counts = {"GPU": trace.untimed_on_device, "CPU": trace.untimed_on_host}
    facts = [
        Evidence(f"on the {side}", f"{counts[side]:,} ({percent(shares[side])})") for side in counts if counts[side]
    ]
    facts += [Evidence("effect", "the GPU seems idle in their place")] if trace.untimed_on_device else []
    fix = Fix("Treat the figures as lower bounds, or take the capture again.")
    title = "Some events were left out, because their times are impossible."
    yield Finding("events-left-out", "warning", title, tuple(facts), fix, capture.framework)


def outside_steps(capture: AnalysedCapture) -> Iterator[Finding]:
    cell, analysis = capture.cell, capture.analysis
    if cell:
        inside, outside, waited = cell.duration - cell.warm_up - cell.outside, cell.outside, cell.outside_input
        is_notable = cell.step_count > 0 and outside > max(inside, 5 * _NOTABLE_NS)
    else:
        inside, outside, waited = analysis.window.total, analysis.outside, analysis.outside_input
        is_notable = outside > max(inside, _NOTABLE_NS)
    if not is_notable:
        return
    facts = (
        Evidence("in the steps", evidence.amount(inside, 0)),
        Evidence("outside", f"{duration(outside)}, of which {percent(waited / outside)} waits for input"),
    )
    title = "More time passes outside the steps than in them."
    if cell:  # the lines already cover that time
        yield Finding("outside-steps", "info", title, facts, NO_ADVICE, capture.framework)
    else:
        fix = Fix(
            "That time goes on validation, a callback, or the code after the loop. Profile it in a cell of its own."
        )
        yield Finding("outside-steps", "warning", title, facts, fix, capture.framework)


def steps_not_typical(capture: AnalysedCapture) -> Iterator[Finding]:
    cell, captured = capture.cell, capture.analysis.split
    if capture.is_typical or not (cell and cell.mean_step and cell.split.steps and captured.steps):
        return
    # The profiler itself slows short steps, and that is not worth a remark.
    slower, faster = sorted((captured.total / captured.steps, cell.mean_step), reverse=True)
    if slower < max(_UNLIKE_RATIO * faster, faster + _UNLIKE_NS):
        return
    facts = (
        Evidence("captured", f"{words.count(captured.steps, 'step')} of {duration(captured.total / captured.steps)}"),
        Evidence("whole cell", f"{words.count(cell.step_count, 'step')} of {duration(cell.mean_step)}"),
        Evidence(
            "effect", "the verdict and the lines are for the whole cell, but the operations and the timeline are not"
        ),
    )
    title = "The captured steps are not typical of the cell."
    yield Finding("steps-not-typical", "info", title, facts, NO_ADVICE, capture.framework)


def no_steps(capture: AnalysedCapture) -> Iterator[Finding]:
    cell, notes = capture.cell, capture.notes
    if capture.analysis.steps or not capture.has_trace or (cell and len(cell.cell.steps)):
        return
    if notes and not notes.is_bounded and not capture.profiler.stops_from_any_thread:
        title = "No steps were marked, and the capture was unbounded in time."
    else:
        title = "No steps were marked."
    facts = (Evidence("effect", "the figures are totals, and they include compiling"),)
    fix = _mark_the_loop(capture)
    if capture.trace.format is TraceFormat.NSIGHT:  # ipygpu's marks are only in its own captures
        fix = Fix("For the time of each step, put an NVTX range around it, with a name such as train_step.")
    yield Finding("no-steps", "info", title, facts, fix, capture.framework)


def _mark_the_loop(capture: AnalysedCapture) -> Fix:
    loop = _costliest_loop(capture)
    if isinstance(loop, ast.For) and len(ast.unparse(loop).splitlines()) <= _LONGEST_LOOP:
        loop.iter = ast.Call(ast.parse("ipygpu.steps", mode="eval").body, [loop.iter], [])
        return Fix("For the time of each step, write the loop like this:", ("import ipygpu", ast.unparse(loop)))
    if loop is None and capture.cell and not _calls_users_code(capture):
        return NO_ADVICE
    return Fix("For the time of each step of a loop, put this in its body:", ("import ipygpu; ipygpu.step()",))


def _calls_users_code(capture: AnalysedCapture) -> bool:
    return any(line.place.function != "<module>" and line.time and not line.makes_batches for line in capture.lines)


def _costliest_loop(capture: AnalysedCapture) -> ast.stmt | None:
    """The loop at the top level of the cell that has most of the cell's time."""
    details = capture.cell.cell.details if capture.cell else None
    if not (capture.cell and details and details.own_file in details.sources):
        return None
    try:
        statements = ast.parse("\n".join(details.sources[details.own_file or ""].lines.values())).body
    except (SyntaxError, ValueError, RecursionError):
        return None
    own = [line for line in capture.lines if (line.place.file, line.place.function) == (details.own_file, "<module>")]
    is_brief = capture.cell.split.total < _NOTABLE_NS  # it has too few samples to go by
    for loop in reversed(statements):
        numbers = range(loop.lineno, (loop.end_lineno or 0) + 1)
        time = sum(line.with_calls for line in own if line.place.line in numbers)
        if isinstance(loop, ast.For | ast.While | ast.AsyncFor) and (is_brief or time >= capture.cell.split.total / 2):
            return loop
    return None
