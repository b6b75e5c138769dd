"""The user's code, with each line's time."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from ipygpu.display.page import Block, Listing, Row
from ipygpu.display.words import duration, percent, shortened
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.whole_cell import CellAnalysis
from ipygpu.profiling.views.parts import PARTS, WAITING

_MOST_BLOCKS = 8
_MOST_LINES = 15
"""Of one block's timed lines."""
_SHORT_CELL_LINES = 25
_NEARBY_LINES = 2
_LONGEST_SOURCE = 160
_LEAST_SHARE = 0.005


def build(capture: AnalysedCapture) -> Listing | None:
    cell = capture.cell
    if cell is None or not cell.lines:
        return None
    own_file = cell.cell.details.own_file
    blocks: dict[tuple[str, int], list[Line]] = defaultdict(list)
    for line in cell.lines:
        if line.with_calls + line.warm_up >= _LEAST_SHARE * cell.duration:
            place = line.place
            blocks[place.file, 0 if place.file == own_file else place.first_line].append(line)
    kept = sorted(list(blocks)[:_MOST_BLOCKS], key=lambda key: key[0] != own_file)
    if (own_file, 0) in blocks and (own_file, 0) not in kept:
        kept.insert(0, (own_file or "", 0))
    total = f"{duration(cell.duration - cell.warm_up)}{' after warm-up' if cell.warm_up else ''}"
    note = f"Totals for the cell's {total}."
    if capture.has_idle_times:
        note += ' "GPU idle" is the share of a line\'s captured time in which the GPU did nothing.'
    header = ("time", "GPU idle") if capture.has_idle_times else ("time",)
    shown = (_block(cell, blocks[key][:_MOST_LINES], with_idle=capture.has_idle_times) for key in kept)
    return Listing("Time by line", note, header, tuple(shown))


def _block(cell: CellAnalysis, lines: list[Line], *, with_idle: bool) -> Block:
    first, details = lines[0], cell.cell.details
    file, timed = first.place.file, {line.place.line: line for line in lines}
    known = details.sources[file].lines if file in details.sources else {}
    is_own = file == details.own_file
    if is_own and len(known) <= _SHORT_CELL_LINES:
        numbers = set(range(1, len(known) + 1))
    else:
        numbers = {number - back for number in timed for back in range(_NEARBY_LINES + 1)}
        numbers |= {line.place.first_line for line in lines if line.place.function != "<module>"}
        numbers = {number for number in numbers if is_own or number >= first.place.first_line}
    ordered = sorted({number for number in numbers if str(number) in known} | set(timed))
    texts = textwrap.dedent("\n".join(cell.cell.source(file, number).expandtabs(4) for number in ordered)).split("\n")
    rows = [
        _row(cell, number, shortened(text, _LONGEST_SOURCE), timed.get(number), with_idle=with_idle)
        for number, text in zip(ordered, texts, strict=False)
    ]
    title = (
        first.file_title
        if is_own or first.place.function == "<module>"
        else f"{first.place.function}, in {first.file_title}"
    )
    return Block("The cell" if is_own else title, tuple(rows))


def _row(cell: CellAnalysis, number: int, source: str, line: Line | None, *, with_idle: bool) -> Row:
    least = _LEAST_SHARE * cell.duration
    if line is None or line.time < least / 5:
        return Row(
            number, source, ("", "") if with_idle else ("",), note=", ".join(_notes(line, least)) if line else ""
        )
    share = line.time / max(1, cell.duration - cell.warm_up)
    figures: tuple[str, ...] = (f"{duration(line.time)} ({percent(share)})",)
    if with_idle:
        figures += (percent(line.gpu_idle / line.captured) if line.captured else "not captured",)
    return Row(
        number, source, figures, min(1.0, share), _colour(line), ", ".join(_notes(line, least, on_gpu=with_idle))
    )


def _colour(line: Line) -> str:
    if line.is_waiting:
        return WAITING
    stall = "input" if line.input > line.time / 2 else "compile" if line.compile > line.time / 2 else None
    return PARTS[stall or ("other" if line.python > line.time / 2 else "host")][1]


def _notes(line: Line, least: float, *, on_gpu: bool = False) -> Iterator[str]:
    if line.is_waiting:
        yield "waits for the GPU's earlier work" if on_gpu else "waits for earlier work"
    elif line.input > line.time / 2:
        yield "makes the batches" if line.makes_batches else "waits for input"
    elif line.compile > line.time / 2:
        yield "compiles"
    if line.with_calls - line.time > least:
        yield f"{duration(line.with_calls)} with its calls"
    if line.warm_up > least:
        yield f"{duration(line.warm_up)} of warm-up"
