"""Where the whole of a cell's time went: its samples and steps, joined with what the profiler captured of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.analysis import lines, waits, warm_up
from ipygpu.profiling.analysis.join import Join
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.samples import Samples, spans_of
from ipygpu.profiling.analysis.split import Split
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Cell
from ipygpu.profiling.traces.intervals import Array, Spans, common, without
from ipygpu.profiling.traces.model import Trace

_NOTABLE_NS = 1_000_000_000


@dataclass(frozen=True)
class CellAnalysis:
    cell: Cell
    duration: int
    """Without the time that ipygpu took to start and stop the profiler."""
    warm_up: int
    first_epoch_wait: int
    step_times: Array
    """Of each row of steady steps, for one step."""
    step_counts: Array
    outside: int
    """Before, between and after the steps, apart from warm-up."""
    outside_input: int
    split: Split
    """Of the steady steps or, where most time went outside them, of the whole cell."""
    is_input_estimated: bool
    loading_share: float | None
    """The share of the wait for input in which another thread or process was making a batch, if any was followed."""
    captured_share: float
    lines: tuple[Line, ...]

    @property
    def step_count(self) -> int:
        return int(self.step_counts.sum())

    @property
    def mean_step(self) -> float | None:
        return float(np.average(self.step_times, weights=self.step_counts)) if self.step_count else None


def analyse(cell: Cell, trace: Trace) -> CellAnalysis:
    details, samples = cell.details, Samples(cell)
    measured = without(intervals.of([(details.start, details.end)]), spans_of(cell.pauses))
    waited, is_estimated = waits.find(cell, samples, trace)
    waited = common(waited, measured)
    warming = warm_up.find(cell, samples, waited)
    counted = without(measured, warming.spans)

    steady = cell.steps[warming.is_steady]
    left_out = steady[:, 1] - steady[:, 0] - intervals.within(counted, steady[:, 0], steady[:, 1])
    # A step that ran while the profiler wrote its file has no time of its own.
    is_timed = intervals.within(spans_of(cell.pauses), steady[:, 0], steady[:, 1]) < steady[:, 3] / 2
    steady, left_out = steady[is_timed], left_out[is_timed]
    in_steps = common(spans_of(steady), counted)
    outside = without(counted, in_steps)
    is_of_steps = len(steady) > 0 and outside.total - _one_stall(samples, in_steps, outside) <= max(
        in_steps.total, _NOTABLE_NS
    )
    judged, steps = (in_steps, int(steady[:, 2].sum())) if is_of_steps else (counted, 0)

    join = Join(cell, samples, trace, counted, waited, judged, steady if is_of_steps else steady[:0])
    parts = join.parts()
    measures = join.measures(common(measured, warming.spans), parts)
    counted_waits = common(waited, counted)
    return CellAnalysis(
        cell=cell,
        duration=measured.total,
        warm_up=measured.total - counted.total,
        first_epoch_wait=warming.first_epoch_wait,
        step_times=(steady[:, 3] - left_out).clip(0) / steady[:, 2],
        step_counts=steady[:, 2],
        outside=outside.total,
        outside_input=intervals.overlap(outside, waited),
        split=Split({part: round(times.sum()) for part, times in parts.items()}, steps),
        is_input_estimated=is_estimated,
        loading_share=intervals.overlap(samples.loading, counted_waits) / max(1, counted_waits.total)
        if len(cell.loading)
        else None,
        captured_share=intervals.overlap(join.span, counted) / max(1, counted.total),
        lines=lines.by_line(cell, measures),
    )


def _one_stall(samples: Samples, in_steps: Spans, outside: Spans) -> int:
    """The longest pause inside the call that runs the steps. tf.data now and then takes seconds to end an epoch."""
    runs_steps = (samples.own(in_steps) > 0) & (samples.activities == Activity.FRAMEWORK)
    pauses = common(outside, samples.in_stacks(runs_steps))
    return int((pauses.ends - pauses.starts).max(initial=0))
