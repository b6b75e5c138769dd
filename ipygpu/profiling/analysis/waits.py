"""When a cell waited for input, from its start to its end."""

from __future__ import annotations

import numpy as np

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling import profilers
from ipygpu.profiling.analysis.samples import Samples
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Cell
from ipygpu.profiling.traces.intervals import Spans
from ipygpu.profiling.traces.model import Kind, Trace

_WAITED_SHARE = 0.2


def find(cell: Cell, samples: Samples, trace: Trace) -> tuple[Spans, bool]:
    """The waits, and whether some of them are an estimate."""
    seen = samples.during(Activity.INPUT)
    if trace.clock_offset is None or not profilers.get(trace.framework).fetches_out_of_sight(trace.names):
        return seen, False
    traced = intervals.shifted(trace.during(Kind.INPUT), -trace.clock_offset)
    estimated = _after_the_capture(cell, samples, traced)
    return intervals.joined(seen, traced, estimated), bool(estimated.total)


def _after_the_capture(cell: Cell, samples: Samples, traced: Spans) -> Spans:
    """A step that fetches inside a compiled function is taken to wait for as long as it outlasts the captured work."""
    starts, ends, counts, _ = cell.steps.T
    in_framework = intervals.within(samples.during(Activity.FRAMEWORK), starts, ends)
    is_captured = (starts >= cell.details.captured_from) & (ends <= cell.details.captured_to)
    if is_captured.sum() < 2:
        return intervals.of([])
    waited, lengths = intervals.within(traced, starts, ends)[is_captured], (ends - starts)[is_captured]
    work = np.median(((lengths - waited) / counts[is_captured])[1:])
    excess = np.where(is_captured, 0, in_framework - work * counts).astype(np.int64).clip(0)
    if waited[1:].sum() < _WAITED_SHARE * lengths[1:].sum():
        # The captured steps hardly waited, so a slow step needs other evidence: Python was making a batch meanwhile.
        is_loading = intervals.within(samples.loading, starts, starts + excess) > excess / 2
        excess = np.where(is_loading & (excess > work * counts), excess, 0)
    return intervals.union(starts, starts + excess)
