"""A capture as a page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu import frameworks
from ipygpu.display import words
from ipygpu.display.page import Mark, Page, Share, Table
from ipygpu.display.words import duration, percent
from ipygpu.findings import Finding, verdict_of
from ipygpu.profiling import advisors
from ipygpu.profiling.advisors.evidence import amount_of
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.comparison import Change
from ipygpu.profiling.analysis.operations import Op
from ipygpu.profiling.traces.names import short_name
from ipygpu.profiling.views import comparison, listing, tables
from ipygpu.profiling.views.formats import when, where
from ipygpu.profiling.views.name_tables import with_short_names
from ipygpu.profiling.views.parts import PARTS
from ipygpu.profiling.views.summary import summarise

_SHOWN = 5
_MOST_ROWS = 16
_ENDINGS = {
    "steps": "The capture stopped at its --steps limit, and the code kept running.",
    "seconds": "The capture stopped at its --seconds limit, and the code kept running.",
    "memory": "The capture stopped at its --memory limit, and the code kept running.",
    "end": "The capture ran until the code ended.",
    "error": "The capture ran until the code failed or was interrupted.",
}


def build_page(capture: AnalysedCapture, since_last_run: Change | None) -> Page:
    analysis, findings = capture.analysis, advisors.advise(capture)
    of_all = " of all the GPUs together" if len(analysis.devices) > 1 else ""
    tops = (
        (f"Top kernels{of_all}", [op for op in capture.operations.steady_ops if op.on_device]),
        ("Top operations on the CPU", [op for op in capture.operations.steady_ops if not op.on_device]),
    )
    steps, (ranks, more_ranks) = analysis.split.steps, tables.ranks(capture.ranks)
    # That there is no GPU is true of every cell here, so it gets one line, below what is particular to this one.
    asides = [finding for finding in findings if (finding.code, finding.severity) == ("cpu-only", "info")]
    return Page(
        _headline(capture, findings),
        news=comparison.at_the_top(since_last_run) if since_last_run else (),
        subject=_what_was_measured(capture),
        shares=tuple(_shares(capture)),
        findings=tuple(finding for finding in findings if finding not in asides),
        listing=listing.build(capture),
        tables=_non_empty(
            ranks,
            tables.devices(capture),
            tables.idle(capture),
            tables.functions(capture),
            *(_ops(f"{title}, by self time", ops[:_SHOWN], steps, ops) for title, ops in tops),
        ),
        marks=(
            *(Mark("info", f"{finding.title} %gpucheck says why.") for finding in asides),
            Mark("info", f"Taken {when(capture.taken)}, and kept in {where(capture.path)}"),
        ),
        details=_non_empty(
            more_ranks,
            _copies(capture),
            _peaks(capture),
            *(_ops(f"{title}, continued", ops[_SHOWN:], steps, ops) for title, ops in tops),
            Table("Capture", (), tuple(_facts(capture))),
        ),
    )


def _shares(capture: AnalysedCapture) -> Iterator[Share]:
    split = capture.split
    parts = [part for part in PARTS if split.parts[part] and not capture.has_only_counters]
    for part in parts if capture.has_trace or len(parts) > 1 else ():
        label, colour = PARTS[part]
        yield Share(f"{label} {amount_of(capture, part)} ({percent(split.share(part))})", split.share(part), colour)


def _headline(capture: AnalysedCapture, findings: Sequence[Finding]) -> Mark:
    if capture.bottleneck == "unknown":
        return Mark("unknown", summarise(capture))
    return Mark("info" if verdict_of(findings) == "ok" else "warning", summarise(capture))


def _non_empty(*tables: Table) -> tuple[Table, ...]:
    return tuple(table for table in tables if table.rows)


def _what_was_measured(capture: AnalysedCapture) -> str:
    cell, captured = capture.cell, capture.analysis.split
    who = frameworks.title(capture.framework) if capture.framework else "Python" if cell else "Captured"
    who += _which_rank(capture)
    if cell and cell.mean_step:
        what, warm_up = (
            f"{cell.step_count:,} step{'s' if cell.step_count > 1 else ''} of {duration(cell.mean_step)}",
            cell.warm_up,
        )
    elif cell:
        what, warm_up = f"{duration(cell.duration - cell.warm_up)}, with no steps", cell.warm_up
    elif captured.steps:
        what = f"{words.count(captured.steps, 'step')} of {duration(captured.total / captured.steps)}"
        warm_up = capture.analysis.warm_up
    else:
        what, warm_up = f"{duration(captured.total)}, with no steps", 0
    if rate := capture.samples_per_second:
        what += f" ({words.rate(rate)} samples a second)"
    if warm_up:
        what += f", after {duration(warm_up)} of warm-up"
    return f"{who}: {what}. {_how_it_ended(capture)}".strip()


def _which_rank(capture: AnalysedCapture) -> str:
    number, size = capture.trace.rank, capture.trace.world_size
    if ranks := capture.ranks:
        number = next(rank.number for rank in ranks.read if rank.path == capture.path)
        size = ranks.world_size or len(ranks.read) + len(ranks.unreadable)
    return f", rank {number} of {size}" if number is not None and size and size > 1 else ""


def _how_it_ended(capture: AnalysedCapture) -> str:
    notes, cell, captured = capture.notes, capture.cell, capture.analysis.split
    if cell is None:
        return _ENDINGS[notes.ended_by] if notes else ""
    failure = "It was timed until the code failed or was interrupted." if cell.cell.details.failed else ""
    if notes is None or notes.ended_by in ("end", "error"):
        return failure
    length = cell.cell.details.captured_to - cell.cell.details.captured_from
    part = words.count(captured.steps, "step") if captured.steps else duration(length)
    return f"The operations were captured for {part}, up to the --{notes.ended_by} limit. {failure}"


def _ops(title: str, ops: list[Op], steps: int, among: list[Op]) -> Table:
    header = ("", "a step", f"in {words.count(steps, 'step')}", "calls") if steps else ("", "in all", "calls")
    rows = tuple(
        (op.name, *([duration(op.time / steps)] if steps else []), duration(op.time), f"{op.count:,}") for op in ops
    )
    return with_short_names(Table(title, header, rows), (op.name for op in among))


def _copies(capture: AnalysedCapture) -> Table:
    rows = tuple(
        (op.name, duration(op.time), f"{op.count:,}", "" if op.size is None else words.size(op.size))
        for op in capture.operations.copies
    )
    return with_short_names(Table("Copies", ("", "in all", "calls", "size"), rows))


def _peaks(capture: AnalysedCapture) -> Table:
    peaks = sorted(capture.trace.peaks.items(), key=lambda peak: -peak[1])[:_MOST_ROWS]
    return Table("Peak memory, by allocator", (), tuple((short_name(name), words.size(size)) for name, size in peaks))


def _facts(capture: AnalysedCapture) -> Iterator[tuple[str, str]]:
    analysis = capture.analysis
    yield "file", str(capture.path)
    if cell := capture.cell:
        yield "whole cell", duration(cell.duration)
        if cell.cell.details.set_up_ns > 1e6:
            yield "set-up before it", duration(cell.cell.details.set_up_ns)
    if capture.has_trace:
        yield "captured", duration(analysis.span[1] - analysis.span[0])
    if capture.trace.untimed:
        yield "left out", f"{words.count(capture.trace.untimed, 'event')} with impossible times"
    if analysis.compile_time:
        yield "compiling", f"{duration(analysis.compile_time)} in all"
    if analysis.steps:
        durations = analysis.steps.durations
        yield "steady steps", f"from {duration(durations.min())} to {duration(durations.max())}"
