"""Leaving out the events whose times can't be true. One of them would stretch a capture to days."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import LATEST_NS, Lane, Trace

_FAR_NS = 10**9
_SAMPLES = 10_000


def leave_out(trace: Trace) -> None:
    """Those that end before they begin, lie months from the rest, or have CUPTI's 0 in place of a time."""
    lanes = [*trace.lanes, *trace.python]
    steps = np.array(trace.steps, np.int64).reshape(-1, 2)
    if _are_all_possible([(steps[:, 0], steps[:, 1]), *((lane.starts, lane.ends) for lane in lanes)]):
        return
    middle = _middle([steps[:, 0], *(lane.starts for lane in lanes)])

    def is_near(starts: Array, ends: Array) -> Array:
        near: Array = (ends >= starts) & (starts > middle - LATEST_NS / 2) & (ends < middle + LATEST_NS / 2)
        return near

    first, last = np.inf, -np.inf
    for lane in lanes:
        timed = is_near(lane.starts, lane.ends) & (lane.starts != 0)
        if timed.any():
            first, last = min(first, int(lane.starts[timed].min())), max(last, int(lane.ends[timed].max()))
    is_zero_far = first <= last and first > max(_FAR_NS, last - first)

    def is_possible(starts: Array, ends: Array) -> Array:
        possible: Array = is_near(starts, ends) & ((starts != 0) | ((ends != 0) & (not is_zero_far)))
        return possible

    for group in (trace.lanes, trace.python):
        kept = []
        for lane in group:
            keep = is_possible(lane.starts, lane.ends)
            count = len(keep) - int(np.count_nonzero(keep))
            if lane.device:
                trace.untimed_on_device += count
            else:
                trace.untimed_on_host += count
            if count < len(keep):
                kept.append(only(lane, keep) if count else lane)
        group[:] = kept
    trace.steps = [(start, end) for start, end in steps[is_possible(*steps.T)].tolist()]
    trace.untimed_on_host += len(steps) - len(trace.steps)


def _are_all_possible(times: list[tuple[Array, Array]]) -> bool:
    """The usual case, which is quick to see."""
    times = [(starts, ends) for starts, ends in times if len(starts)]
    first = min((int(starts.min()) for starts, _ in times), default=1)
    last = max((int(ends.max()) for _, ends in times), default=1)
    return first > 0 and last - first < LATEST_NS / 2 and all((ends >= starts).all() for starts, ends in times)


def only(lane: Lane, keep: Array) -> Lane:
    links = None if lane.links is None else lane.links[keep]
    return replace(lane, starts=lane.starts[keep], ends=lane.ends[keep], ops=lane.ops[keep], links=links)


def _middle(times: list[Array]) -> int:
    stride = 1 + sum(map(len, times)) // _SAMPLES
    starts = np.concatenate([some[::stride] for some in times])
    starts = np.sort(starts[starts != 0])
    return int(starts[(len(starts) - 1) // 2]) if len(starts) else 0
