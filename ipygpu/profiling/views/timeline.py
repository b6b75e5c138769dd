"""The timeline, thinned to a fixed size: as plotly's JSON, and as a picture for where plotly is absent."""

from __future__ import annotations

import base64
import html
import itertools
import json
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ipygpu.display import words
from ipygpu.display.figures import THEME
from ipygpu.display.page import printable
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Kind, Lane
from ipygpu.profiling.traces.names import short_name
from ipygpu.profiling.views.parts import PARTS

_MOST_BARS = 6000
_MOST_BYTES = 450_000
_MOST_LANES = 6
"""Of the GPUs' streams, and of the host's threads."""
_ROW_PIXELS = 22
_STEP = ("step", "#1fa5a5")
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


class _Row(NamedTuple):
    name: str
    starts: Array
    ends: Array
    ops: Array
    """-1 for a step."""


class Timeline:
    """It covers the steady steps or, with none, the whole capture."""

    def __init__(self, capture: AnalysedCapture) -> None:
        window = capture.analysis.window
        self._start, self._end = (int(window.starts[0]), int(window.ends[-1])) if window.total else (0, 1)
        self._ops = list(capture.trace.ops)
        self._rows = self._choose_rows(capture)
        columns = 2 * _MOST_BARS
        while True:
            groups = [self._group(row, columns) for row in self._rows]
            bars = sum(map(len, groups))
            if bars <= _MOST_BARS:
                self._series = self._bars(groups)
                if len(json.dumps(self._series)) < _MOST_BYTES:
                    break
            columns = min(columns // 2, columns * _MOST_BARS // bars)

    def __bool__(self) -> bool:
        return bool(self._series)

    def _choose_rows(self, capture: AnalysedCapture) -> list[_Row]:
        rows = []
        if steps := capture.analysis.steps:
            starts, ends = steps.starts[steps.is_steady], steps.ends[steps.is_steady]
            rows.append(_Row("steps", starts, ends, np.full(steps.count, -1)))
        kinds = capture.trace.kinds
        names: Counter[str] = Counter()
        streams = [lane for lane in capture.trace.lanes if lane.device]
        threads = [lane for lane in capture.trace.lanes if not lane.device]
        for lane in (*self._busiest(streams), *self._busiest(threads)):
            name = printable(f"{lane.device or 'CPU'}: {lane.name}"[:36])
            names[name] += 1
            starts, ends, ops = _with_whole_waits(lane, kinds)
            keep = np.flatnonzero((ends > self._start) & (starts < self._end))
            label = name if names[name] == 1 else f"{name} ({names[name]})"
            rows.append(
                _Row(label, np.maximum(starts[keep], self._start), np.minimum(ends[keep], self._end), ops[keep])
            )
        return rows

    def _busiest(self, lanes: list[Lane]) -> list[Lane]:
        """The lanes that are worth a row, with Python's own threads first."""
        shown = intervals.of([(self._start, self._end)])
        times = [int(intervals.within(shown, *lane.pieces[:2]).sum()) for lane in lanes]
        by_time = sorted(zip(times, lanes, strict=True), key=lambda pair: -pair[0])
        busiest = [lane for time, lane in by_time[:_MOST_LANES] if time]
        return sorted(busiest, key=lambda lane: not lane.name.startswith("python"))

    def _group(self, row: _Row, columns: int) -> Array:
        """Where each bar begins. Long events stay as they are, and short neighbours in one column are joined."""
        resolution = max(1, (self._end - self._start) // max(1, columns))
        is_long, column = row.ends - row.starts >= resolution, row.starts // resolution
        is_long &= np.cumsum(is_long) <= columns  # kernels overlap, so a row can hold any number of long ones
        return np.flatnonzero(np.r_[True, is_long[1:] | is_long[:-1] | (column[1:] != column[:-1])][: len(column)])

    def _bars(self, groups: list[Array]) -> list[dict[str, Any]]:
        """A joined bar has its events' total length, and the name and colour of the longest."""
        series: dict[tuple[str, str], dict[str, Any]] = {}
        for index, (row, firsts) in enumerate(zip(self._rows, groups, strict=True)):
            lengths = row.ends - row.starts
            for first, after in itertools.pairwise([*firsts.tolist(), len(lengths)]):
                op = int(row.ops[first + int(lengths[first:after].argmax())])
                name, legend = ("step", _STEP) if op < 0 else (self._ops[op][0], _LEGEND[self._ops[op][1]])
                bars = series.get(legend) or series.setdefault(legend, _empty_series(*legend))
                length = min(int(lengths[first:after].sum()), int(row.ends[first:after].max() - row.starts[first]))
                bars["y"].append(index)
                bars["base"].append(round((int(row.starts[first]) - self._start) / 1e6, 4))
                bars["x"].append(round(length / 1e6, 4))
                label = _as_text(short_name(name))
                joined = after - first - 1
                bars["customdata"].append(f"{label} and {joined} shorter" if joined else label)
        return list(series.values())

    def plotly(self) -> dict[str, Any]:
        rows = range(len(self._rows))
        layout = {
            "template": THEME,
            "barmode": "overlay",
            "bargap": 0.25,
            "height": 110 + _ROW_PIXELS * len(rows),
            "margin": {"t": 30, "b": 40, "l": 10, "r": 10},
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
            "showlegend": True,
            "xaxis": {"ticksuffix": " ms", "range": [0, (self._end - self._start) / 1e6], "showgrid": True},
            "yaxis": {
                "tickvals": list(rows),
                "ticktext": [_as_text(row.name) + " " for row in self._rows],
                "range": [len(rows) - 0.5, -0.5],
                "fixedrange": True,
                "zeroline": False,
                "showgrid": False,
            },
        }
        return {"data": self._series, "layout": layout}

    def picture(self) -> str:
        """HTML with an image, because Jupyter strips an inline SVG from a notebook that is not trusted."""
        left, width, top = 250, 740, 24
        length, bottom = (self._end - self._start) / 1e6, top + _ROW_PIXELS * len(self._rows)
        middles = range(top + 10, bottom, _ROW_PIXELS)
        shapes = [
            f'<text x="{left - 8}" y="{y + 4}" text-anchor="end">{html.escape(row.name)}</text>'
            for y, row in zip(middles, self._rows, strict=True)
        ]
        x = 10
        for bars in self._series:
            colour = bars["marker"]["color"]
            gap = 1 if bars["name"] == _STEP[0] else 0
            path = "".join(
                f"M{left + width * base / length:.1f} {middles[y]}h{max(0.1, width * size / length - gap):.1f}"
                for base, size, y in zip(bars["base"], bars["x"], bars["y"], strict=True)
            )
            shapes.append(f'<path d="{path}M{x} 9h14" stroke="{colour}" stroke-width="14"/>')
            shapes.append(f'<text x="{x + 18}" y="13">{bars["name"]}</text>')
            x += 32 + 6 * len(bars["name"])
        for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
            label = words.duration(share * length * 1e6) if share else "0"
            shapes.append(f'<text x="{left + width * share}" y="{bottom + 14}" text-anchor="{anchor}">{label}</text>')
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {bottom + 20}" fill="#808080" '
            f'font-family="sans-serif" font-size="12">{"".join(shapes)}</svg>'
        )
        source = base64.b64encode(svg.encode()).decode()
        return f'<img src="data:image/svg+xml;base64,{source}" alt="timeline" style="width:100%;max-width:72em">'


def _with_whole_waits(lane: Lane, kinds: Array) -> tuple[Array, Array, Array]:
    """The lane's pieces, where a wait for input shows as one, and not as the layers that pass it on."""
    starts, ends, ops = lane.pieces
    is_wait = kinds[lane.ops] == Kind.INPUT
    if is_wait.any():
        waits = intervals.union(lane.starts[is_wait], lane.ends[is_wait])
        ops = np.where(intervals.within(waits, starts, ends) > 0, lane.ops[is_wait][0], ops)
    return starts, ends, ops


def _empty_series(name: str, colour: str) -> dict[str, Any]:
    outline = {"width": 1, "color": "rgba(255,255,255,0.7)"} if name == _STEP[0] else {"width": 0}
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "marker": {"color": colour, "line": outline},
        "width": 0.75,
        "hovertemplate": "%{customdata}<extra>%{value:.3~f} ms</extra>",
        **{key: [] for key in ("y", "base", "x", "customdata")},
    }


def _as_text(name: str) -> str:
    """plotly reads tags and entities in its labels, and MathJax reads dollars."""
    return html.escape(printable(name), quote=False).replace("$", "&#36;")
