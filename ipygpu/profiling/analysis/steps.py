"""Which steps are steady, and when the work that they asked for was done."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.frameworks.base.profiler import DRAIN_MARK
from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import launches
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans
from ipygpu.profiling.traces.model import Kind, Trace

_WARM_UP_SLOWDOWN = 2.0
_MOST_WARM_UP_STEPS = 3
_COMPILING_SHARE = 0.05
_PAUSE_NS = 1_000_000


@dataclass(frozen=True)
class Steps:
    starts: Array
    ends: Array
    is_steady: Array
    compiling: int
    """How many of the steady steps compiled something."""
    last_mark: int
    """When the host was done with the last step. Its work may have gone on."""

    @property
    def steady(self) -> Spans:
        return intervals.union(self.starts[self.is_steady], self.ends[self.is_steady])

    @property
    def count(self) -> int:
        return int(self.is_steady.sum())

    @property
    def durations(self) -> Array:
        durations: Array = (self.ends - self.starts)[self.is_steady]
        return durations


def find(trace: Trace) -> Steps | None:
    marks: list[tuple[int, int]] = []
    for start, end in sorted(trace.steps, key=lambda step: (step[0], -step[1])):
        if end > start and (not marks or end > marks[-1][1]):  # a mark within another repeats it
            marks.append((max(start, marks[-1][1]) if marks else start, end))
    if not marks:
        return None
    starts, ends = np.array(marks, np.int64).T
    last_mark = int(ends[-1])
    ends = _ends_with_pending_work(trace, starts, ends)
    compiling = intervals.within(trace.during(Kind.COMPILE), starts, ends)
    starts, ends = _on_the_gpus_clock(trace, starts, ends)
    is_real = ends > starts  # a mark that launched nothing is over before the GPU gets to it
    starts, ends, compiling = starts[is_real], ends[is_real], compiling[is_real]
    durations = ends - starts
    compiles = compiling > _COMPILING_SHARE * durations

    # Compiling is warm-up unless it keeps coming back. It comes back once for a short last batch.
    later_steps, returns = len(starts) - 1, int((compiles[1:] & ~compiles[:-1]).sum())
    keeps_compiling = returns > 1 or (later_steps > 1 and int(compiles[1:].sum()) > later_steps / 2)
    is_steady = np.ones(len(starts), bool) if keeps_compiling or compiles.all() else ~compiles
    for index in range(min(_MOST_WARM_UP_STEPS, len(starts) // 2)):
        later = durations[index + 1 :][is_steady[index + 1 :]]
        if len(later) and durations[index] > _WARM_UP_SLOWDOWN * later.mean():
            is_steady[index] = False
        elif is_steady[index]:
            break
    if ends[-1] == last_mark and not trace.devices and profilers.get(trace.framework).runs_ahead_on_cpu:
        ends[-1] = _end_of_work_on_cpu(trace, last_mark)
    return Steps(starts, ends, is_steady, int((compiles & is_steady).sum()), last_mark)


def _ends_with_pending_work(trace: Trace, starts: Array, ends: Array) -> Array:
    """A recorder marks its wait for the work that a run of steps left behind. That belongs to the run's last step."""
    drain, ends = trace.ops.get((DRAIN_MARK, Kind.WAIT), -1), ends.copy()
    for lane in trace.lanes:
        waited = (lane.ops == drain) & (lane.ends - lane.starts > _PAUSE_NS)
        for start, end in zip(lane.starts[waited].tolist(), lane.ends[waited].tolist(), strict=True):
            index = int(np.searchsorted(starts, start)) - 1
            if index >= 0:
                ends[index] = max(ends[index], min(end, starts[index + 1]) if index + 1 < len(starts) else end)
    return ends


def _on_the_gpus_clock(trace: Trace, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The host runs ahead. So each mark moves to when every GPU had done all that was launched before it."""
    if trace.device_steps or not trace.devices:
        return starts, ends
    launched = launches.follow(trace)
    done = np.maximum.accumulate(np.r_[starts[0], launched.ends])
    before_starts, before_ends = (np.searchsorted(launched.launched_at, marks) for marks in (starts, ends))
    later_starts, later_ends = np.maximum(starts, done[before_starts]), np.maximum(ends, done[before_ends])
    is_swallowed = later_ends == later_starts
    if is_swallowed.all() or (is_swallowed & (before_ends > before_starts)).any():
        return starts, np.r_[ends[:-1], later_ends[-1]]  # one kernel outlasts whole steps, as a standing receive does
    return later_starts, later_ends


def _end_of_work_on_cpu(trace: Trace, end: int) -> int:
    """Nothing pairs a launch with its work there, so follow the work to its first pause."""
    work = trace.during(Kind.OP)
    runs = intervals.union(work.starts - _PAUSE_NS, work.ends)
    return int(runs.ends[runs.starts <= end].max(initial=end))
