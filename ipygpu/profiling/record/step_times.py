"""The time of every step, to the cell's end, in little memory."""

from __future__ import annotations

import time
from array import array

_KEPT_APART = 2000
"""After this many rows, steps share a row until it is that small a part of the time so far."""
_SOON_NS = 5_000_000


class StepTimes:
    def __init__(self) -> None:
        self.rows = array("q")
        """Of (start, end, count, time)."""
        self.epochs = 0
        self._began: int | None = None
        self._is_new_epoch = True

    def begin(self) -> None:
        self._began = time.perf_counter_ns()

    def end(self, *, is_finished: bool) -> None:
        start, end, rows = self._began, time.perf_counter_ns(), self.rows
        self._began = None
        if start is None or not is_finished:
            return
        if len(rows) > 4 * _KEPT_APART and (end - rows[-4]) * _KEPT_APART < end - rows[0]:
            rows[-3] = end
            rows[-2] += 1
            rows[-1] += end - start
        else:
            rows.extend((start, end, 1, end - start))
        self.epochs += self._is_new_epoch
        self._is_new_epoch = False

    def end_epoch(self) -> bool:
        """Returns whether a step has finished since the last call."""
        had_steps, self._is_new_epoch, self._began = not self._is_new_epoch, True, None
        return had_steps

    def lengthen_last(self, start: int, end: int) -> None:
        """For a wait for the work that the steps left behind, if it follows them directly."""
        if self.rows and start - self.rows[-3] < max(self.rows[-1], _SOON_NS):
            self.rows[-3] = end
            self.rows[-1] += end - start
