"""A capture as a page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu import frameworks
from ipygpu.display import words
from ipygpu.display.page import Mark, Page, Share, Table
from ipygpu.display.words import duration, percent
from ipygpu.findings import Finding, verdict_of
from ipygpu.profiling import advisors
from ipygpu.profiling.analysis.breakdown import Op
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces.model import short_name
from ipygpu.profiling.views.summary import summarise

PARTS = {
    "device": ("GPU computes", "#2e9e4f"),
    "transfer": ("copies", "#a463d6"),
    "input": ("waits for input", "#e5484d"),
    "compile": ("compiles", "#d9822b"),
    "host": ("CPU operations", "#3b8bd9"),
    "other": ("Python and other", "#999999"),
}
_SHOWN = 5
_MOST_ROWS = 16
_ENDINGS = {
    "steps": "The capture stopped at its --steps limit, and the code kept running.",
    "seconds": "The capture stopped at its --seconds limit, and the code kept running.",
    "end": "The capture ran until the code ended.",
    "error": "The capture ran until the code failed or was interrupted.",
}


def build_page(capture: AnalysedCapture) -> Page:
    analysis, findings = capture.analysis, advisors.advise(capture)
    count = analysis.steps.count if analysis.steps else 1
    shares = tuple(
        Share(
            f"{label} {duration(analysis.parts[part] / count)} ({percent(analysis.share(part))})",
            analysis.share(part),
            colour,
        )
        for part, (label, colour) in PARTS.items()
        if analysis.parts[part]
    )
    tops = (
        ("Top kernels", [op for op in analysis.top_ops if op.on_device]),
        ("Top operations on the CPU", [op for op in analysis.top_ops if not op.on_device]),
    )
    return Page(
        _headline(capture, findings),
        subject=_what_was_captured(capture),
        shares=shares,
        findings=findings,
        tables=_non_empty(_devices(capture), *(_ops(f"{title}, by self time", ops[:_SHOWN]) for title, ops in tops)),
        details=_non_empty(
            _copies(capture),
            _peaks(capture),
            *(_ops(f"{title}, continued", ops[_SHOWN:]) for title, ops in tops),
            Table("Capture", (), tuple(_facts(capture))),
        ),
    )


def _headline(capture: AnalysedCapture, findings: Sequence[Finding]) -> Mark:
    if capture.bottleneck == "unknown":
        return Mark("unknown", summarise(capture))
    return Mark("info" if verdict_of(findings) == "ok" else "warning", summarise(capture))


def _non_empty(*tables: Table) -> tuple[Table, ...]:
    return tuple(table for table in tables if table.rows)


def _what_was_captured(capture: AnalysedCapture) -> str:
    analysis, steps = capture.analysis, capture.analysis.steps
    what = f"{duration(analysis.window.total)}, with no steps"
    if steps:
        what = f"{words.count(steps.count, 'step')} of {duration(analysis.window.total / steps.count)}"
        if analysis.warm_up:
            what += f", after {duration(analysis.warm_up)} of warm-up"
    who = frameworks.title(capture.framework) if capture.framework else "Captured"
    if capture.notes:
        return f"{who}: {what}. {_ENDINGS[capture.notes.ended_by]}"
    return f"{who}: {what}."


def _devices(capture: AnalysedCapture) -> Table:
    rows = tuple(
        (
            f"{device.name} {short_name(device.model or '')}".strip(),
            percent(device.busy_share),
            percent(1 - device.busy_share),
            duration(device.busy),
            f"{device.kernel_count:,}",
        )
        for device in capture.analysis.devices[:_MOST_ROWS]
    )
    return Table("GPUs", ("", "busy", "idle", "total busy time", "kernels"), rows)


def _ops(title: str, ops: list[Op]) -> Table:
    return Table(
        title, ("", "time", "calls"), tuple((short_name(op.name), duration(op.time), f"{op.count:,}") for op in ops)
    )


def _copies(capture: AnalysedCapture) -> Table:
    rows = tuple(
        (short_name(op.name), duration(op.time), f"{op.count:,}", "" if op.size is None else words.size(op.size))
        for op in capture.analysis.copies
    )
    return Table("Copies", ("", "time", "calls", "size"), rows)


def _peaks(capture: AnalysedCapture) -> Table:
    peaks = sorted(capture.trace.peaks.items(), key=lambda peak: -peak[1])[:_MOST_ROWS]
    return Table("Peak memory, by allocator", (), tuple((short_name(name), words.size(size)) for name, size in peaks))


def _facts(capture: AnalysedCapture) -> Iterator[tuple[str, str]]:
    analysis = capture.analysis
    yield "file", str(capture.path)
    yield "length", duration(analysis.span[1] - analysis.span[0])
    if analysis.compile_time:
        yield "compiling", duration(analysis.compile_time)
    if analysis.steps:
        durations = analysis.steps.durations
        yield "steady steps", f"from {duration(durations.min())} to {duration(durations.max())}"
