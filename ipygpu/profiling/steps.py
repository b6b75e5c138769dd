"""Which steps are steady, and when the work that they asked for was done."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.profiling import intervals
from ipygpu.profiling.intervals import Array, Spans
from ipygpu.profiling.trace import Kind, Trace

_SLOW = 2.0
_MOST_WARM_UP = 3
_COMPILING = 0.05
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
    durations = ends - starts
    compiles = intervals.within(trace.during(Kind.COMPILE), starts, ends) > _COMPILING * durations

    # Compiling now and then is warm-up. In most steps, it is the steady state.
    keeps_compiling = 2 * int(compiles[1:].sum()) > len(marks) - 1 > 1
    is_steady = np.ones(len(marks), bool) if keeps_compiling or compiles.all() else ~compiles
    for index in range(min(_MOST_WARM_UP, len(marks) // 2)):
        later = durations[index + 1 :][is_steady[index + 1 :]]
        if len(later) and durations[index] > _SLOW * later.mean():
            is_steady[index] = False
        elif is_steady[index]:
            break
    ends[-1] = _settled(trace, int(ends[-1]))
    return Steps(starts, ends, is_steady, int((compiles & is_steady).sum()), marks[-1][1])


def _settled(trace: Trace, end: int) -> int:
    """When the work launched by `end` was over: the host runs ahead of the device."""
    linked = [(lane, lane.links) for lane in trace.lanes if lane.links is not None]
    launched = [links[(lane.starts < end) & (links > 0)] for lane, links in linked if not lane.device]
    if launched and trace.devices:
        every = np.concatenate(launched)
        return max([end, *(int(it.ends[np.isin(links, every)].max(initial=end)) for it, links in linked if it.device)])
    if trace.framework != "jax":
        return end
    # JAX runs ahead on the CPU too, where nothing pairs a launch with its work. Follow it to its first pause.
    work = trace.during(Kind.OP)
    runs = intervals.union(work.starts - _PAUSE_NS, work.ends)
    return int(runs.ends[runs.starts <= end].max(initial=end))
