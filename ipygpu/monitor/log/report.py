"""A log in words: its peak and who held it, and how it ends."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import capitalised, count, listing, size
from ipygpu.monitor.log import wording
from ipygpu.monitor.log.columns import MIB, decode_holders, decode_text
from ipygpu.monitor.log.reader import Row
from ipygpu.monitor.log.series import Point
from ipygpu.monitor.log.summary import Run, Summary
from ipygpu.monitor.log.wording import Wording, amount

SHOWN_RUNS = 4
_SHOWN_FAULTS = 8
_SHOWN_HOLDERS = 3
_FEW_GPUS = 4
_NEARLY_FULL = 0.9


def page(summary: Summary, *, expanded: bool = False) -> Page:
    words, runs = Wording(summary), summary.runs_in_order()
    span = f"{words.moment(summary.first)} to {words.time(summary.last)} ({words.zone})"
    hosts = listing(decode_text(host) for host in sorted(summary.hosts) if host)
    subject = [summary.path, span, hosts, count(len(runs), "run") if len(runs) > 1 else ""]
    headline = f"{_peak(summary, words)} The log ends {_ending(runs[-1], words)}."
    numbered = list(enumerate(runs, 1))[-SHOWN_RUNS:]
    steps = [
        *_earlier_ending(numbered, words),
        *_host_peak(summary, words),
        *_faults(summary, words),
        *(Mark("warning", note) for note in summary.notes),
    ]
    tables = [_last_sample(run, number if len(runs) > 1 else None, words) for number, run in reversed(numbered)]
    # With many GPUs, a second table would push the chart off the screen.
    shown = 2 if len(summary.gpus) <= _FEW_GPUS else 1
    return Page(
        Mark("info", headline),
        " · ".join(filter(None, subject)),
        steps=tuple(steps),
        tables=tuple(table for table in tables[:shown] if table.rows),
        details=tuple(table for table in tables[shown:] if table.rows),
        expanded=expanded,
    )


def fullest(summary: Summary) -> Point | None:
    """The highest share of any GPU's memory. On a shared machine, the GPUs that the log's kernel used come first."""
    peaks = [peak for device in sorted(summary.gpus, key=wording.in_order) if (peak := summary.gpus[device].peak())]
    has_totals = all(peak.row.total for peak in peaks)

    def rank(peak: Point) -> tuple[bool, bool, float]:
        row = peak.row
        is_used = decode_text(row.kernel) in (holder.name for holder in decode_holders(row.holders))
        return not row.is_simulated, is_used, peak.mib / (row.total or 1) if has_totals else peak.mib

    return max(peaks, key=rank, default=None)


def _peak(summary: Summary, words: Wording) -> str:
    over = f"Over {wording.length(summary.last - summary.first + 1)}"
    peak = fullest(summary)
    if peak is None:
        return f"{over}, the log has no reading of a GPU's memory."
    row = peak.row
    sentence = f"{over}, {words.gpu(row)} peaked at {amount(row.used, row.total)} at {words.time(row.time)}"
    holders = decode_holders(row.holders.strip())
    if unsized := [holder.name for holder in holders if holder.mib is None][:_SHOWN_HOLDERS]:
        return f"{sentence}. Its holders included {listing(unsized)}, with no size known."
    if not holders:
        return f"{sentence}."
    largest = holders[0]
    held = size((largest.mib or 0) * MIB)
    if largest.name.endswith("unattributed"):
        return f"{sentence}, when {held} belonged to no listed process."
    in_cell = "" if largest.cell is None else f" in cell {largest.cell}"
    return f"{sentence}, when {largest.name} held {held}{in_cell}."


def _ending(run: Run, words: Wording) -> str:
    rows, start = _rows_of(run), run.last_cell_start
    at = f"at {words.time(run.last)}"
    running = [row for row in rows if row.cell is not None]
    # Within one second, a sample can come before or after a cell's start. If it does not name the cell, either holds.
    if start and start.time >= run.sampled_at and not any((row.cell or 0) >= (start.cell or 0) for row in running):
        return f"{at}, just after {wording.cell(start)} began"
    if running:
        return f"{at}, during {listing(map(wording.cell, running))}"
    return f"{at}, with no cell running" if start else at


def _earlier_ending(numbered: list[tuple[int, Run]], words: Wording) -> Iterator[Mark]:
    if len(numbered) > 1:
        number, run = numbered[-2]
        yield Mark("info", f"Before that, run {number} ended {_ending(run, words)}.")


def _host_peak(summary: Summary, words: Wording) -> Iterator[Mark]:
    for host in sorted(summary.hosts):
        if peak := summary.hosts[host].peak():
            row = peak.row
            is_nearly_full = row.host_total and peak.mib >= _NEARLY_FULL * row.host_total
            during = "" if row.cell is None else f", during {wording.cell(row)}"
            text = f"peaked at {amount(peak.mib, row.host_total)} at {words.time(row.time)}{during}."
            yield Mark("warning" if is_nearly_full else "info", f"Host RAM{words.on(host)} {text}")


def _faults(summary: Summary, words: Wording) -> Iterator[Mark]:
    faults = sorted(summary.faults.values(), key=lambda fault: (fault.last.time, wording.in_order(fault.last)))
    for fault in faults[-_SHOWN_FAULTS:]:
        row, spans = fault.last, fault.seconds.spans()
        first, last = map(words.time, spans[-1])
        when = f"at {last}" if first == last else f"from {first} to {last}"
        before = f", the last of {len(spans)} such gaps" if len(spans) > 1 else ""
        what = words.gpu(row) if row.gpu else f"any GPU{words.on(row.host)}"
        yield Mark("warning", f"No readings of {what} {when}{before}: {decode_text(row.reason)}")


def _rows_of(run: Run) -> list[Row]:
    return sorted(run.last_sample.values(), key=wording.in_order)


def _last_sample(run: Run, number: int | None, words: Wording) -> Table:
    rows = _rows_of(run)
    lines = [
        (capitalised(words.gpu(row)), amount(row.used, row.total), _holders_or_reason(row))
        for row in rows
        if row.gpu or row.used is not None or row.reason
    ]
    lines += [("Host RAM", amount(row.host_used, row.host_total), "") for row in rows[:1] if row.host_used is not None]
    of_run = f" of run {number}" if number else ""
    return Table(f"The last sample{of_run}, at {words.time(run.sampled_at or run.last)}", (), tuple(lines))


def _holders_or_reason(row: Row) -> str:
    return decode_text(row.reason) or ", ".join(wording.holders(row, _SHOWN_HOLDERS))
