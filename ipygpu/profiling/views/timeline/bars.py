"""A row's events as bars, few enough to keep in a notebook."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ipygpu.display.figures import as_text
from ipygpu.display.page import printable
from ipygpu.display.words import duration
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Kind
from ipygpu.profiling.traces.names import short_names
from ipygpu.profiling.views.parts import PARTS
from ipygpu.profiling.views.timeline.rows import STEP, Row, Rows

Legend = tuple[str, str]
"""A label and a colour."""
STEPS = ("step", "#1fa5a5")
HIGHLIGHT = "#f5a000"
HIGHLIGHT_TEXT = "#b87400"
HIGHLIGHT_BAND = "rgba(245,160,0,0.13)"
_LINE = 46
"""The characters that fit a narrow window."""
_MOST_BARS = 6000
_MOST_BYTES = 450_000
_LEGEND = {
    Kind.KERNEL: PARTS["device"],
    Kind.DEVICE_COPY: PARTS["device"],
    Kind.TRANSFER: PARTS["transfer"],
    Kind.OP: PARTS["host"],
    Kind.LAUNCH: PARTS["host"],
    Kind.PIPELINE: ("prepares input", "#c9a400"),
    Kind.INPUT: PARTS["input"],
    Kind.COMPILE: PARTS["compile"],
    Kind.WAIT: ("waits", "rgba(128,128,128,0.3)"),
    Kind.OTHER: PARTS["other"],
    Kind.ANNOTATION: PARTS["other"],
    Kind.COLLECTIVE: PARTS["communication"],
    Kind.STARTUP: PARTS["startup"],
}


class Bar(NamedTuple):
    """Times are in milliseconds."""

    row: int
    start: float
    length: float
    hover: str
    """In plotly's markup."""


class LongestKernel(NamedTuple):
    bar: Bar
    name: str
    duration: str


class Drawing(NamedTuple):
    rows: list[str]
    length: float
    series: dict[Legend, list[Bar]]
    longest: LongestKernel | None


class _Group(NamedTuple):
    """The events of one bar, which has their total length, and the name and colour of the longest."""

    row: int
    first: int
    after: int
    longest: int


def thin(rows: Rows) -> Drawing:
    columns = 2 * _MOST_BARS
    while True:
        firsts = [_firsts(row, rows.length, columns) for row in rows.rows]
        count = sum(map(len, firsts))
        if count <= _MOST_BARS:
            drawing = _draw(rows, list(_groups(rows.rows, firsts)))
            if len(json.dumps(list(drawing.series.values()))) < _MOST_BYTES:
                return drawing
        columns = min(columns * 2 // 3, columns * _MOST_BARS // count)


def _firsts(row: Row, length: int, columns: int) -> Array:
    """Where each bar begins. Long events stay as they are, and short neighbours in one column are joined."""
    resolution = max(1, length // max(1, columns))
    is_long, column = row.ends - row.starts >= resolution, np.maximum(row.starts, 0) // resolution
    is_long &= np.cumsum(is_long) <= columns  # kernels overlap, so a row can hold any number of long ones
    if row.longest_kernel is not None:
        is_long[row.longest_kernel] = True
    return np.flatnonzero(np.r_[True, is_long[1:] | is_long[:-1] | (column[1:] != column[:-1])][: len(column)])


def _groups(rows: list[Row], firsts: list[Array]) -> Iterator[_Group]:
    for index, row in enumerate(rows):
        lengths = row.ends - row.starts
        for first, after in itertools.pairwise([*firsts[index].tolist(), len(lengths)]):
            yield _Group(index, first, after, first + int(lengths[first:after].argmax()))


def _draw(rows: Rows, groups: list[_Group]) -> Drawing:
    ops = [int(rows.rows[group.row].ops[group.longest]) for group in groups]
    labels = short_names(rows.ops[op][0] for op in dict.fromkeys(ops) if op != STEP)
    series, longest = defaultdict(list), None
    for group, op in zip(groups, ops, strict=True):
        name, legend = ("step", STEPS) if op == STEP else (labels[rows.ops[op][0]], _LEGEND[rows.ops[op][1]])
        row = rows.rows[group.row]
        starts = np.maximum(row.starts[group.first : group.after], 0)
        ends = np.minimum(row.ends[group.first : group.after], rows.length)
        length = min(int((ends - starts).sum()), int(ends.max() - starts[0]))
        bar = Bar(group.row, round(int(starts[0]) / 1e6, 6), length / 1e6, _hover(name, row, group))
        series[legend].append(bar)
        if group.first == row.longest_kernel:
            longest = LongestKernel(bar, printable(name), duration(int(row.wholes[group.first])))
    return Drawing([row.name for row in rows.rows], rows.length / 1e6, dict(series), longest)


def wrapped(name: str) -> str:
    """In plotly's markup, which never breaks a line by itself."""
    if len(name) <= _LINE:
        return as_text(name)
    cuts = (name.rfind(sign, max(0, len(name) - _LINE), _LINE) for sign in "< /_")
    cut = next((cut for cut in cuts if cut > 0), _LINE)
    return f"{as_text(name[:cut])}<br>{as_text(name[cut:])}"


def _hover(name: str, row: Row, group: _Group) -> str:
    piece, whole = int(row.ends[group.longest] - row.starts[group.longest]), int(row.wholes[group.longest])
    time = duration(piece) if piece == whole else f"{duration(piece)} of a {duration(whole)} call"
    others = group.after - group.first - 1
    return f"{wrapped(name)}<br>{time}" + (f", joined with {others:,} shorter" if others else "")
