"""Following the host's calls into CUDA to the work that they started on a GPU."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Kind, Lane, Trace

COPIES = re.compile(r"(cuda|cu|hip|launch of )Memcpy")
STARTS_WORK = re.compile(r"(cuda|cu|hip)\w*(Launch|Memcpy|Memset)|launch of ")
ALLOCATES = re.compile(r"(cuda|hip)(Malloc|Free|Host(Alloc|Malloc|Free|Register))|(cu|hip)Mem(Alloc|Free|Create|Map)")
_BLOCKING_NS = 200_000
"""A call into CUDA that takes longer than this is waiting, for a copy or for room in the queue."""
_LONG_AGO = np.iinfo(np.int64).min


class Launched(NamedTuple):
    """The events of every GPU whose launch is known, in the order of their launches."""

    launched_at: Array
    ends: Array
    ops: Array


def _column(columns: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *columns])


def follow(trace: Trace) -> Launched:
    linked = [(lane, lane.links) for lane in trace.lanes if lane.links is not None]
    calls = _column([links[links > 0] for lane, links in linked if not lane.device])
    called_at = _column([lane.starts[links > 0] for lane, links in linked if not lane.device])
    work = _column([links for lane, links in linked if lane.device])
    ends = _column([lane.ends for lane, _ in linked if lane.device])
    ops = _column([lane.ops for lane, _ in linked if lane.device])
    if not len(calls):
        return Launched(calls, calls, calls)
    order = np.lexsort((called_at, calls))
    calls, called_at = calls[order], called_at[order]
    index = np.minimum(np.searchsorted(calls, work), len(calls) - 1)
    # CUDA numbers its calls in order, so a lower number than any here was launched before the capture began.
    is_earlier = (work > 0) & (work < calls[0])
    launched_at = np.where(is_earlier, _LONG_AGO, called_at[index])
    known = np.flatnonzero(is_earlier | (calls[index] == work))
    known = known[np.argsort(launched_at[known], kind="stable")]
    return Launched(launched_at[known], ends[known], ops[known])


def threads_of(trace: Trace, device: str) -> list[Lane]:
    """The threads that launch this GPU's work or, if the capture does not tell, all of them."""
    work = _column([lane.links for lane in trace.lanes if lane.device == device and lane.links is not None])
    threads, work = trace.threads, work[work > 0]
    return [lane for lane in threads if lane.links is not None and np.isin(lane.links, work).any()] or threads


def calls(trace: Trace, pattern: re.Pattern[str]) -> Array:
    """For each op, whether it is a call into CUDA with such a name."""
    return np.array([kind == Kind.LAUNCH and bool(pattern.match(name)) for name, kind in trace.ops], bool)


def blocked(trace: Trace) -> intervals.Spans:
    """When a thread was held up in a call."""
    return intervals.joined(trace.during(Kind.WAIT), intervals.longer_than(_BLOCKING_NS, trace.during(Kind.LAUNCH)))
