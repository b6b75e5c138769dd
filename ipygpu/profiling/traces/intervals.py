"""Arithmetic on half-open intervals of time, for millions of them at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_NONE: Array = np.zeros(0, np.int64)


class Spans(NamedTuple):
    """Sorted, none empty, and no two touching."""

    starts: Array
    ends: Array

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())


def union(starts: Array, ends: Array) -> Spans:
    keep = ends > starts
    starts, ends = starts[keep], ends[keep]
    if not len(starts):
        return Spans(_NONE, _NONE)
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    breaks = starts[1:] > reach[:-1]
    return Spans(starts[np.r_[True, breaks]], reach[np.r_[breaks, True]])


def of(pairs: Iterable[tuple[int, int]]) -> Spans:
    table = np.array(list(pairs), np.int64).reshape(-1, 2)
    return union(table[:, 0], table[:, 1])


def joined(*parts: Spans) -> Spans:
    starts = np.concatenate([_NONE, *(spans.starts for spans in parts)])
    ends = np.concatenate([_NONE, *(spans.ends for spans in parts)])
    return union(starts, ends)


def without(spans: Spans, removed: Spans) -> Spans:
    ever = np.iinfo(np.int64)
    gaps = joined(Spans(np.r_[ever.min, spans.ends], np.r_[spans.starts, ever.max]), removed)
    return Spans(gaps.ends[:-1], gaps.starts[1:])


def common(first: Spans, second: Spans) -> Spans:
    return without(first, without(first, second))


def longer_than(length: int, spans: Spans) -> Spans:
    keep = spans.ends - spans.starts > length
    return Spans(spans.starts[keep], spans.ends[keep])


def shifted(spans: Spans, offset: int) -> Spans:
    return Spans(spans.starts + offset, spans.ends + offset)


def within(spans: Spans, starts: Array, ends: Array) -> Array:
    """How much of each interval the spans cover."""
    if not len(spans.starts):
        return np.zeros(len(starts), np.int64)
    lengths = spans.ends - spans.starts
    earlier = np.cumsum(lengths) - lengths

    def before(times: Array) -> Array:
        index = np.maximum(np.searchsorted(spans.starts, times, "right") - 1, 0)
        covered: Array = earlier[index] + np.clip(times - spans.starts[index], 0, lengths[index])
        return covered

    return before(ends) - before(starts)


def overlap(first: Spans, second: Spans) -> int:
    return int(within(first, *second).sum())


def innermost(starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Cut nested events into pieces that belong to one event each: (starts, ends, the events' indexes).

    The pieces of an event add up to its self time. Where events overlap without nesting, each moment
    still counts once.
    """
    events = np.flatnonzero(ends > starts)
    events = events[np.lexsort((-ends[events], starts[events]))]
    count = len(events)
    times = np.concatenate((ends[events], starts[events]))
    order = np.argsort(times, kind="stable")  # at one time, ends come before starts, and outer before inner
    times, opens = times[order], order >= count
    depth = np.cumsum(np.where(opens, 1, -1), dtype=np.int32)

    # The owner after a boundary is the event that last opened at the same depth.
    smallest_type = np.min_scalar_type(depth.max(initial=0))  # small types sort fast
    by_depth = np.argsort(depth.astype(smallest_type), kind="stable")
    last_open = np.maximum.accumulate(np.where(opens[by_depth], np.arange(2 * count), 0))
    owners = np.empty(2 * count, np.int64)
    owners[by_depth] = order[by_depth[last_open]] - count
    pieces = np.flatnonzero((depth[:-1] > 0) & (times[1:] > times[:-1]))
    return times[pieces], times[pieces + 1], events[owners[pieces]]
