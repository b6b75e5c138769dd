"""When CUDA was starting up: creating its context, loading libraries, and loading each kernel at its first launch.

CUDA does that inside whichever call comes first, so a call's name says little. Its length and its turn say more.
"""

from __future__ import annotations

import numpy as np

from ipygpu.profiling.analysis import launches
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans
from ipygpu.profiling.traces.model import Kind, Lane, Trace, running

_SLOW_CALL_NS = 5_000_000
_SLOW_ALLOCATION_NS = 100_000_000
"""cuBLAS and cuDNN load inside a `cudaFree`. A real one, of a large block, can take tens of milliseconds."""
_MOST_REPEATS = 4


def find(trace: Trace) -> Spans:
    kinds, found = trace.kinds, [trace.during(Kind.STARTUP)]
    starts_work, allocates = launches.calls(trace, launches.STARTS_WORK), launches.calls(trace, launches.ALLOCATES)
    copies = launches.calls(trace, launches.COPIES)
    threads = trace.threads if (kinds == Kind.LAUNCH).any() else []
    first_step_end = min((end for _, end in trace.steps), default=np.iinfo(np.int64).max)
    for lane in threads:
        lengths = lane.ends - lane.starts
        is_slow = (kinds[lane.ops] == Kind.LAUNCH) & (lengths > _SLOW_CALL_NS) & ~copies[lane.ops]
        if not is_slow.any():
            continue
        is_first_launch = is_slow & starts_work[lane.ops]
        if is_first_launch.any():
            is_first_launch &= np.isin(lane.starts, _first_launches(trace))
        sets_up = is_slow & ~starts_work[lane.ops] & (~allocates[lane.ops] | (lengths > _SLOW_ALLOCATION_NS))
        keep = is_first_launch | _only_at_first(lane, sets_up, first_step_end, has_steps=len(trace.steps) > 1)
        found.append(_with_their_ops(lane, kinds, intervals.union(lane.starts[keep], lane.ends[keep])))
    return intervals.joined(*found)


def _first_launches(trace: Trace) -> Array:
    """When each kernel was first launched. With no kernel to follow, only the first launch of all is sure."""
    launched = launches.follow(trace)
    if len(launched.ops):
        firsts: Array = launched.launched_at[np.unique(launched.ops, return_index=True)[1]]
        return firsts
    return running(trace.threads, launches.calls(trace, launches.STARTS_WORK)).starts[:1]


def _only_at_first(lane: Lane, is_slow: Array, first_step_end: int, *, has_steps: bool) -> Array:
    """A slow call that keeps coming back is a cost of the work itself."""
    is_early = lane.starts < first_step_end if has_steps else np.ones(len(is_slow), bool)
    ops, counts = np.unique(lane.ops[is_slow & ~is_early if has_steps else is_slow], return_counts=True)
    recurring = ops if has_steps else ops[counts > _MOST_REPEATS]
    kept: Array = is_slow & is_early & ~np.isin(lane.ops, recurring)
    return kept


def _with_their_ops(lane: Lane, kinds: Array, calls: Spans) -> Spans:
    """An operation that is mostly such calls spends the rest of its time reading the libraries from disk."""
    is_mostly = (kinds[lane.ops] == Kind.OP) & (
        2 * intervals.within(calls, lane.starts, lane.ends) > lane.ends - lane.starts
    )
    return intervals.joined(calls, intervals.union(lane.starts[is_mostly], lane.ends[is_mostly]))
