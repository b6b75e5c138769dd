"""One line of the chart. Its rows may come in any order, and only those that will be drawn are kept."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ipygpu.monitor.log.reader import Row

MOST_POINTS = 800
TAIL_SECONDS = 300
"""The end of a log is what explains a crash, so this much of it is never thinned."""
_GAP_SECONDS = 5
_BLOCK = 256

Span = tuple[int, int]


class Point(NamedTuple):
    mib: int
    row: Row


class Seconds:
    """A set of seconds, at about a byte for each."""

    def __init__(self) -> None:
        self._blocks: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(_BLOCK))

    def add(self, second: int) -> None:
        self._blocks[second // _BLOCK][second % _BLOCK] = 1

    def __contains__(self, second: int) -> bool:
        block = self._blocks.get(second // _BLOCK)
        return bool(block and block[second % _BLOCK])

    def spans(self, *breaks: Seconds) -> list[Span]:
        """The first and last second of each stretch. A short pause ends none, unless it has a second of `breaks`."""
        spans: list[Span] = []
        for first, last in self._pieces():
            pause = range(spans[-1][1] + 1, first) if spans else range(_GAP_SECONDS)
            if len(pause) < _GAP_SECONDS and not any(second in seconds for second in pause for seconds in breaks):
                spans[-1] = spans[-1][0], last
            else:
                spans.append((first, last))
        return spans

    def _pieces(self) -> Iterator[Span]:
        for index in sorted(self._blocks):
            for match in re.finditer(b"\x01+", self._blocks[index]):
                yield index * _BLOCK + match.start(), index * _BLOCK + match.end() - 1


class Series:
    """Keeps the highest reading of each `step` seconds, and doubles the step whenever there are too many."""

    def __init__(self) -> None:
        self.step = 1
        self._peaks: dict[int, Point] = {}
        self._tail: dict[int, Point] = {}
        self._tail_start = 0
        self._known, self._unknown = Seconds(), Seconds()

    def add(self, mib: int | None, row: Row) -> None:
        time = row.time
        if mib is None:
            self._unknown.add(time)
            return
        self._known.add(time)
        point = Point(mib, row)
        kept = self._peaks.get(time // self.step)
        if kept is None or mib >= kept.mib:  # most rows of a long log end here
            _keep_higher(self._peaks, time // self.step, point)
            if len(self._peaks) > MOST_POINTS:
                self._thin()
        if time >= self._tail_start:
            _keep_higher(self._tail, time, point)
            if len(self._tail) > 2 * TAIL_SECONDS:
                self._trim_tail()

    def peak(self) -> Point | None:
        return max(self._peaks.values(), key=lambda point: (point.mib, -point.row.time), default=None)

    def stretches(self, *breaks: Seconds) -> list[list[Point]]:
        """The points in order, in a list for each stretch with no gap. Gaps go by every row, and not by those kept."""
        self._trim_tail()
        points = {point.row.time: point for point in self._peaks.values()} | self._tail
        starts = [first for first, _ in self._known.spans(self._unknown, *breaks)]
        stretches: defaultdict[int, list[Point]] = defaultdict(list)
        for time in sorted(points):
            stretches[bisect.bisect(starts, time)].append(points[time])
        return list(stretches.values())

    def _thin(self) -> None:
        while len(self._peaks) > MOST_POINTS:
            self.step *= 2
            points, self._peaks = self._peaks.values(), {}
            for point in points:
                _keep_higher(self._peaks, point.row.time // self.step, point)

    def _trim_tail(self) -> None:
        self._tail_start = max(self._tail, default=0) - TAIL_SECONDS
        self._tail = {time: point for time, point in self._tail.items() if time >= self._tail_start}


def _keep_higher(points: dict[int, Point], key: int, point: Point) -> None:
    """Of equal readings the earlier is kept, so that the order of the rows makes no difference."""
    kept = points.get(key)
    if kept is None or point.mib > kept.mib or (point.mib == kept.mib and point.row.time < kept.row.time):
        points[key] = point
