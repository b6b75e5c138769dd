"""Why the GPU was idle: each moment of its gaps is charged to what the host was doing."""

from __future__ import annotations

import re
from enum import Enum

import numpy as np

from ipygpu.profiling.analysis import launches
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.operations import Op, ops_on
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Spans, common, joined, without
from ipygpu.profiling.traces.model import Kind, Trace, running

_REFILL_NS = 200_000
"""After a wait the GPU's queue is empty. The host is given this long to get the next kernel to it."""
_QUIET_NS = 2_000_000
"""With a longer pause between two launches, the host is doing something other than launching."""
_STARTS_COLLECTIVE = re.compile(r"c10d::|_c10d_functional::|nccl:|record_param_comms")


class Cause(Enum):
    """The values are keys of the JSON."""

    STARTUP = "startup"
    INPUT = "input"
    COMPILE = "compile"
    COPY = "blocking_copy"
    SYNCHRONISATION = "synchronisation"
    ALLOCATION = "allocation"
    COLLECTIVES = "collectives"
    LAUNCHING = "launching"
    CPU_OPS = "cpu_operations"
    PYTHON = "python"


def explain(trace: Trace, analysis: Analysis) -> dict[Cause, Spans]:
    """A call that waits while the GPU works is in no gap, and so gets none of the blame."""
    if analysis.busiest is None:
        return {}
    idle = without(analysis.window, analysis.layers.busy)
    threads, kinds = launches.threads_of(trace, analysis.busiest), trace.kinds
    waits = running(threads, kinds == Kind.WAIT)
    copies = running(threads, launches.calls(trace, launches.COPIES))
    starting = running(threads, launches.calls(trace, launches.STARTS_WORK))
    runs = intervals.union(starting.starts, starting.ends + _QUIET_NS)
    brief = without(idle, intervals.longer_than(_REFILL_NS, idle))
    # Kernels that were queued long ago still have small gaps between them. A waiting host does not cause those.
    is_queued = intervals.within(joined(waits, copies), *brief) == brief.ends - brief.starts
    queued = Spans(brief.starts[is_queued], brief.ends[is_queued])
    starts_collective = np.array([bool(_STARTS_COLLECTIVE.match(name)) for name, _ in trace.ops], bool)
    candidates = {
        Cause.STARTUP: analysis.startup,
        Cause.INPUT: trace.during(Kind.INPUT),
        Cause.COMPILE: trace.during(Kind.COMPILE),
        Cause.COPY: without(intervals.longer_than(_REFILL_NS, copies), queued),
        Cause.SYNCHRONISATION: without(joined(waits, _refills(waits, idle)), queued),
        Cause.ALLOCATION: running(threads, launches.calls(trace, launches.ALLOCATES)),
        Cause.COLLECTIVES: joined(running(threads, starts_collective), analysis.layers.communication),
        Cause.LAUNCHING: joined(Spans(runs.starts, runs.ends - _QUIET_NS), brief),
        Cause.CPU_OPS: trace.during(Kind.OP),
        Cause.PYTHON: idle,
    }
    causes = {}
    for cause, spans in candidates.items():
        causes[cause], idle = common(idle, spans), without(idle, spans)
    return causes


def _refills(waits: Spans, idle: Spans) -> Spans:
    """From the end of each wait that drained the GPU until it works again."""
    if not idle.total:
        return intervals.of([])
    gap = np.maximum(np.searchsorted(idle.starts, waits.ends, "right") - 1, 0)
    ends = np.minimum(idle.ends[gap], waits.ends + _REFILL_NS)
    has_drained = (idle.starts[gap] <= waits.ends) & (idle.starts[gap] >= waits.starts - _REFILL_NS)
    return intervals.union(waits.ends[has_drained], ends[has_drained])


def blocking_copy(trace: Trace, analysis: Analysis, blocked: Spans) -> Op | None:
    """The kind of copy whose calls have most of the blocked time. Its own `time` is that on the GPU."""
    calls, launched = running(trace.threads, launches.calls(trace, launches.COPIES)), launches.follow(trace)
    if not calls.total:
        return None
    copies = np.flatnonzero(trace.kinds[launched.ops] == Kind.TRANSFER)
    own_calls = np.maximum(np.searchsorted(calls.starts, launched.launched_at[copies], "right") - 1, 0)
    times = np.bincount(launched.ops[copies], intervals.within(blocked, *calls)[own_calls], len(trace.ops))
    ops = ops_on(trace, analysis.busiest, Kind.TRANSFER, analysis.window)
    return next((op for op in ops if 2 * times[trace.ops[op.name, op.kind]] > blocked.total), None)
