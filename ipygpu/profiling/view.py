"""A capture as a page."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.display.page import Mark, Page, Share, Table
from ipygpu.display.words import duration, percent
from ipygpu.findings import verdict_of
from ipygpu.profiling import advice
from ipygpu.profiling.analysis import Op
from ipygpu.profiling.case import Case

PARTS = {
    "device": ("GPU computes", "#2e9e4f"),
    "transfer": ("copies", "#a463d6"),
    "input": ("waits for input", "#e5484d"),
    "compile": ("compiles", "#d9822b"),
    "host": ("CPU operations", "#3b8bd9"),
    "other": ("Python and other", "#999999"),
}
_TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}
_SHOWN = 5
_MOST_ROWS = 16
_ENDINGS = {
    "steps": "The capture stopped at --steps, and the code ran on.",
    "seconds": "The capture stopped at --seconds, and the code ran on.",
    "end": "The capture ran to the code's end.",
    "error": "The capture ran until the code failed or was interrupted.",
}


def page(case: Case) -> Page:
    analysis, findings = case.analysis, advice.findings(case)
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
    on_device, on_host = ([op for op in analysis.top_ops if op.on_device is side] for side in (True, False))
    tops = ("Top kernels", on_device), ("Top operations on the CPU", on_host)
    is_fine = verdict_of(findings) == "ok"
    return Page(
        Mark("unknown" if case.bottleneck == "unknown" else "info" if is_fine else "warning", advice.summary(case)),
        subject=_what_was_captured(case),
        shares=shares,
        findings=findings,
        tables=_filled(_devices(case), *(_ops(f"{title}, by self time", ops[:_SHOWN]) for title, ops in tops)),
        details=_filled(
            _copies(case),
            _peaks(case),
            *(_ops(f"{title}, continued", ops[_SHOWN:]) for title, ops in tops),
            Table("Capture", (), tuple(_facts(case))),
        ),
    )


def _filled(*tables: Table) -> tuple[Table, ...]:
    return tuple(table for table in tables if table.rows)


def _what_was_captured(case: Case) -> str:
    analysis, steps = case.analysis, case.analysis.steps
    what = f"{duration(analysis.window.total)}, with no steps"
    if steps:
        what = f"{words.count(steps.count, 'step')} of {duration(analysis.window.total / steps.count)}"
        what += f", apart from {duration(analysis.warm_up)} of warm-up" * bool(analysis.warm_up)
    who = _TITLES.get(case.framework or "", "Captured")
    return f"{who}: {what}. {_ENDINGS[case.notes.ended_by] if case.notes else ''}".strip()


def _devices(case: Case) -> Table:
    rows = tuple(
        (
            f"{it.name} {advice.short(it.model or '')}".strip(),
            percent(it.busy_share),
            percent(1 - it.busy_share),
            duration(it.busy),
            f"{it.kernel_count:,}",
        )
        for it in case.analysis.devices[:_MOST_ROWS]
    )
    return Table("GPUs", ("", "busy", "idle", "busy in all", "kernels"), rows)


def _ops(title: str, ops: list[Op]) -> Table:
    return Table(
        title, ("", "time", "calls"), tuple((advice.short(op.name), duration(op.time), f"{op.count:,}") for op in ops)
    )


def _copies(case: Case) -> Table:
    rows = tuple(
        (advice.short(op.name), duration(op.time), f"{op.count:,}", "" if op.size is None else words.size(op.size))
        for op in case.analysis.copies
    )
    return Table("Copies", ("", "time", "calls", "size"), rows)


def _peaks(case: Case) -> Table:
    peaks = sorted(case.trace.peaks.items(), key=lambda peak: -peak[1])[:_MOST_ROWS]
    return Table("Peak memory, by allocator", (), tuple((advice.short(name), words.size(size)) for name, size in peaks))


def _facts(case: Case) -> Iterator[tuple[str, str]]:
    analysis = case.analysis
    yield "file", str(case.path)
    yield "length", duration(analysis.span[1] - analysis.span[0])
    if analysis.compile_time:
        yield "compiling", duration(analysis.compile_time)
    if analysis.steps:
        durations = analysis.steps.durations
        yield "steady steps", f"from {duration(durations.min())} to {duration(durations.max())}"
