"""Which of a cell's time is warm-up. It is only what does not come back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.analysis.samples import Samples, spans_of
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Cell
from ipygpu.profiling.traces.intervals import Array, Spans

_SLOWDOWN = 2.0
_MOST_STEPS = 3
_LEAST_LATER_STEPS = 4
_LONG_WAIT_NS = 500_000_000


@dataclass(frozen=True)
class WarmUp:
    spans: Spans
    is_steady: Array
    """For each row of the cell's steps."""
    first_epoch_wait: int = 0
    """A wait for input that only the first epoch has, as when it fills a cache."""


def find(cell: Cell, samples: Samples, waits: Spans) -> WarmUp:
    importing, compiling = samples.during(Activity.IMPORT), samples.during(Activity.COMPILE)
    if not len(cell.steps):
        return WarmUp(importing, np.zeros(0, bool))
    starts, ends, counts, times = cell.steps.T
    compiled = intervals.within(compiling, starts, ends)
    # Validation compiles once too, and so does a short last batch.
    recurs = (compiled[1:] > 0).sum() >= 2 and any(function.count > 2 for function in cell.details.compiled)
    once = intervals.common(compiling, intervals.of([(cell.details.start, int(ends[0]))])) if recurs else compiling
    spans = [importing, once, _before_the_steps(cell, samples, waits)]

    is_steady = intervals.within(intervals.joined(importing, once), starts, ends) <= times / 2
    if not is_steady.any():
        return WarmUp(importing, ~is_steady)
    waited = intervals.within(waits, starts, ends)
    slow = _slow_start((times - compiled).clip(0), counts, waited)
    wait = int(waited[:slow].sum())
    is_long_wait = wait > _LONG_WAIT_NS or (slow > _MOST_STEPS and wait > 0)
    fills_a_cache = is_long_wait and (cell.details.epochs > 1 or slow > _MOST_STEPS)
    if is_long_wait and not fills_a_cache:  # in a longer run, each epoch would have it
        spans.append(intervals.without(spans_of(cell.steps[:slow]), waits))
        is_steady[:slow] = True
    else:
        is_steady[:slow] = False
    # A first step that comes back in each epoch stays, without its compiling.
    is_steady[slow:] |= (waited > _LONG_WAIT_NS)[slow:]
    if not is_steady.any():
        return WarmUp(importing, ~is_steady)
    spans.append(spans_of(cell.steps[~is_steady]))
    return WarmUp(intervals.joined(*spans), is_steady, wait if fills_a_cache else 0)


def _slow_start(times: Array, counts: Array, waited: Array) -> int:
    """How many rows at the start are slow in a way that the later ones are not."""
    each, half = times / counts, len(times) // 2
    if not half:
        return 0
    usual = times[half:].sum() / counts[half:].sum()
    excess = np.cumsum(times - _SLOWDOWN * usual * counts)[:half]
    slow = int(excess.argmax()) + 1 if excess.max() > 0 else 0
    is_input = waited[:slow].sum() > times[:slow].sum() / 2 and len(times) - slow >= _LEAST_LATER_STEPS
    if not is_input:
        slow = min(slow, _MOST_STEPS)
        while slow and each[slow - 1] <= _SLOWDOWN * usual:
            slow -= 1
    if not slow:
        return 0
    # The first step may be slow for two reasons, so its wait is compared by itself too.
    for measure in (times, waited) if waited[:slow].sum() > _LONG_WAIT_NS else (times,):
        per_step = measure / counts
        alike = per_step[slow:] >= max(np.median(per_step[:slow]) / 2, _SLOWDOWN * np.median(each[slow:]))
        if alike.sum() >= (1 if measure is waited else 2) and measure[slow:][alike].sum() >= measure[:slow].sum() / 2:
            return 0
    return slow


def _before_the_steps(cell: Cell, samples: Samples, waits: Spans) -> Spans:
    """The loop's own lines run before its first mark: `fit` prepares, and an optimizer marks only a step's end."""
    stacks, in_steps = cell.details.stacks, samples.own(spans_of(cell.steps))
    before = intervals.of([(cell.details.start, int(cell.steps[0, 0]))])
    looping = {stack.places for stack, time in zip(stacks, in_steps, strict=True) if time}
    in_loop = samples.in_stacks(np.array([stack.places in looping for stack in stacks], bool))
    spans, waited = intervals.common(before, in_loop), intervals.common(before, waits)
    # Starting the workers can take seconds, in which nobody makes a batch.
    making = intervals.joined(
        samples.loading, samples.in_stacks(np.array([stack.makes_batch for stack in stacks], bool))
    )
    is_long = intervals.overlap(waited, making) > 2 * _LONG_WAIT_NS
    return intervals.without(spans, waited) if is_long else intervals.joined(spans, waited)
