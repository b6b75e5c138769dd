"""A GPU's recent memory and load, side by side, for a window that has rows to spare."""

from __future__ import annotations

import math
from typing import Any

from ipygpu.monitor.history import History
from ipygpu.monitor.terminal import lines
from ipygpu.monitor.terminal.lines import FAINT, Line

LEAST_ROWS, MOST_ROWS, LEAST_WIDTH = 4, 14, 50
_SECONDS_PER_COLUMN = 2
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = len("100% ")
_GAP = "   "


class Charts:
    def __init__(self, history: History, now: float, width: int) -> None:
        self._columns = (width - len(_GAP)) // 2 - _AXIS
        last = int(now) // _SECONDS_PER_COLUMN * _SECONDS_PER_COLUMN
        self._times = [last - back * _SECONDS_PER_COLUMN for back in reversed(range(self._columns))]
        self._history = history.to_dict(self._times[0], _SECONDS_PER_COLUMN)

    def of(self, device: dict[str, Any], rows: int) -> list[Line]:
        span = f"last {self._columns * _SECONDS_PER_COLUMN} s"
        memory = self._chart(f"Memory, {span}", device, "memory_used", device["memory_total"], rows)
        busy = self._chart(f"Busy, {span}", device, "utilization", 100, rows)
        return [[*left, (_GAP, ""), *right] for left, right in zip(memory, busy, strict=True)]

    def _chart(self, title: str, device: dict[str, Any], reading: str, full: int | None, rows: int) -> list[Line]:
        series = self._history["devices"].get(device["uuid"], {}).get(reading, ())
        values = dict(zip(self._history["times"], series, strict=False))
        height = rows - 1
        # Even nothing draws a sliver, which tells it from a time with no reading.
        levels = [
            max(1, math.ceil(8 * height * value / full)) if full and (value := values.get(time)) is not None else 0
            for time in self._times
        ]
        colour = lines.HOLDER_COLOURS[0] if reading == "memory_used" else lines.HOLDER_COLOURS[2]
        chart: list[Line] = [[(" " * _AXIS + title.ljust(self._columns), FAINT)]]
        for row in reversed(range(height)):
            label = {height - 1: "100%", 0: "0%"}.get(row, "")
            drawn = "".join(_EIGHTHS[min(8, max(0, level - 8 * row))] for level in levels)
            blank = len(drawn) - len(drawn.lstrip())
            rule = ("─" if label else " ") * blank
            chart.append([(f"{label:>4} {rule}", FAINT), (drawn[blank:], colour)])
        return chart
