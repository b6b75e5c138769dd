"""A cell's samples, as time for each stack within any stretch of the cell."""

from __future__ import annotations

import numpy as np

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Cell
from ipygpu.profiling.traces.intervals import Array, Spans


class Samples:
    def __init__(self, cell: Cell) -> None:
        self._own, self._loading, stacks = cell.samples, cell.loading, cell.details.stacks
        self.activities = np.array([stack.activity for stack in stacks], np.int64)
        self._has_places = np.array([bool(stack.places) for stack in stacks], bool)
        self.loading = spans_of(cell.loading)
        """When another thread or process was making a batch."""

    def during(self, *activities: Activity) -> Spans:
        return self.in_stacks(np.isin(self.activities, activities))

    def in_stacks(self, is_wanted: Array) -> Spans:
        return spans_of(self._own[is_wanted[self._own[:, 2]]])

    def own(self, spans: Spans) -> Array:
        """The time of the cell's own thread, by stack."""
        return self._by_stack(self._own, spans)

    def followed(self, spans: Spans, waits: Spans) -> tuple[Array, Array]:
        """(the cell's own time, the time that moves to the code that made the batches), by stack.

        A wait for input is shared among the stacks that were making batches meanwhile, so it still counts once.
        """
        waited = intervals.common(intervals.common(spans, waits), self.loading)
        making = self._by_stack(self._loading, waited)
        shares = making * self._has_places / max(1, making.sum())  # a library's own loading stays with its caller
        movable = self.own(waited)
        return self.own(spans) - movable * shares.sum(), shares * movable.sum()

    def _by_stack(self, rows: Array, spans: Spans) -> Array:
        times = intervals.within(spans, rows[:, 0], rows[:, 1])
        return np.bincount(rows[:, 2], times, len(self.activities)).astype(float)


def spans_of(rows: Array) -> Spans:
    return intervals.union(rows[:, 0], rows[:, 1])
