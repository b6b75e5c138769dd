"""Which steps are steady, and when the work that they asked for was done."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.frameworks.base.profiler import DRAIN_MARK
from ipygpu.profiling import profilers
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
    durations = ends - starts
    compiles = intervals.within(trace.during(Kind.COMPILE), starts, ends) > _COMPILING_SHARE * durations

    # Compiling is warm-up unless it keeps coming back. It comes back once for a short last batch.
    later_steps, returns = len(marks) - 1, int((compiles[1:] & ~compiles[:-1]).sum())
    keeps_compiling = returns > 1 or (later_steps > 1 and int(compiles[1:].sum()) > later_steps / 2)
    is_steady = np.ones(len(marks), bool) if keeps_compiling or compiles.all() else ~compiles
    for index in range(min(_MOST_WARM_UP_STEPS, len(marks) // 2)):
        later = durations[index + 1 :][is_steady[index + 1 :]]
        if len(later) and durations[index] > _WARM_UP_SLOWDOWN * later.mean():
            is_steady[index] = False
        elif is_steady[index]:
            break
    if ends[-1] == last_mark:
        ends[-1] = _end_of_launched_work(trace, last_mark)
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


def _end_of_launched_work(trace: Trace, end: int) -> int:
    """When the work launched by `end` was over: the host runs ahead of the device."""
    linked = [(lane, lane.links) for lane in trace.lanes if lane.links is not None]
    launched = [links[(lane.starts < end) & (links > 0)] for lane, links in linked if not lane.device]
    if launched and trace.devices:
        all_launched = np.concatenate(launched)
        device_ends = [lane.ends[np.isin(links, all_launched)] for lane, links in linked if lane.device]
        return max([end, *(int(ends.max(initial=end)) for ends in device_ends)])
    if not profilers.get(trace.framework).runs_ahead_on_cpu:
        return end
    # On the CPU, nothing pairs a launch with its work. Follow the work to its first pause.
    work = trace.during(Kind.OP)
    runs = intervals.union(work.starts - _PAUSE_NS, work.ends)
    return int(runs.ends[runs.starts <= end].max(initial=end))
