"""Chooses the sizes to run: three to measure, then the forecast's, and a search if the forecast can't be trusted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ipygpu.display.words import size as size_text
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import BatchTrials
from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.batches.forecast import LARGEST_SIZE, VERIFYING_STEPS, Forecast, Sample, tenth_more
from ipygpu.gpumem.batches.runs import Place, Reading, Run, Runner, empty_caches
from ipygpu.gpumem.batches.saving import SavedState
from ipygpu.gpumem.peak.replay import highest_allocated

Bound = Literal["gpu", "ram", "limit", "nothing"]

_FIRST_SIZE = 2
"""BatchNorm refuses to train on one sample."""
_SECOND_SIZES = (7, 5, 3)
"""A layer's width is seldom a multiple of these, so a size that grows is not mistaken for one that does not."""
_MEASURING_RUNS = 3
_SURE_SHARE = 0.8
_REHEARSAL = 0.7
"""The share of the predicted size at which the step is measured last."""
_MOST_WARM_UPS = 16
_LONG_ROW = 6
"""The steps in a row that verify a size which no forecast stands behind."""
_CLOSE = 0.04
"""The search ends when a size that failed is this near to one that ran."""
_JUMP, _LONGEST_JUMP = 4, 16
_FLAT_FROM = 4096
"""Below this, a step that does not grow may only be padding its batch."""
_LARGEST_BLIND_SIZE = 2**24


@dataclass(frozen=True)
class Answer:
    run: Run
    """The last run at the size that was found."""
    bound: Bound
    too_large: int | None = None
    forecasts: Mapping[Place, Forecast] | None = None
    """Those that the runs bore out."""


class Search:
    def __init__(self, runner: Runner, saved: SavedState, trials: Mapping[str, BatchTrials], limit: int | None) -> None:
        self._runner, self._saved, self._trials = runner, saved, trials
        self._limit = min(limit or LARGEST_SIZE, LARGEST_SIZE)
        self._passed: dict[int, Run] = {}
        """The sizes that ran in a row from the restored state."""
        self._failed: Run | None = None
        """The smallest failure."""
        self._streak = 0
        """How many tries in a row have run, or minus how many have failed."""

    def find(self) -> Answer:
        """The caches are empty at the start."""
        first = self._warm_up(min(_FIRST_SIZE, self._limit))
        if first is None:
            return self._try_one()
        if not first.readings:
            raise IpygpuError(
                "The step used no GPU memory that PyTorch, TensorFlow or JAX reports, so there is nothing to measure. "
                "Move the model and its batch to the GPU. If they are there, run %gpucheck."
            )
        runs = self._measure(first)
        if runs and (answer := self._follow_forecast(runs)):
            return answer
        if not self._passed and (self._failed is None or self._failed.size > first.size):
            self._try(first.size)
        return self._search()

    def _run(self, size: int) -> Run | None:
        run = self._runner.run(size)
        if run.outcome == "ran":
            return run
        self._failed, self._streak = run, min(self._streak, 0) - 1
        self._passed = {smaller: ran for smaller, ran in self._passed.items() if smaller < size}
        return None

    def _warm_up(self, size: int) -> Run | None:
        """Gives the run that made the optimizer's state."""
        for _ in range(_MOST_WARM_UPS):
            run = self._run(size)
            if run is None or not self._saved.awaits_optimizer():
                break
        return run

    def _try(self, size: int, steps: int = VERIFYING_STEPS) -> bool:
        """Runs the start of the user's loop. Only its second step has the optimizer's state beside the activations."""
        self._saved.restore()
        run = self._warm_up(size)
        for _ in range(steps - 1):
            run = run and self._run(size)
        if run:
            self._passed[size], self._streak = run, max(self._streak, 0) + 1
        return run is not None

    def _measure(self, first: Run) -> list[Run] | None:
        """Two more runs in the same row. None if they can give no forecast."""
        runs = [first]
        while len(runs) < _MEASURING_RUNS and (size := self._size_to_measure(runs)):
            run = self._run(size)
            if run and size == first.size:
                self._passed[size] = run
            if run is None or not all(reading.history for reading in run.readings.values()):
                return None
            runs.append(run)
        return runs if runs[-1].size > first.size else None

    def _size_to_measure(self, runs: Sequence[Run]) -> int | None:
        last = runs[-1]
        if last.size == runs[0].size:
            if len(runs) == 1 and not (last.size < self._limit and _must_fit(last, last.size)):
                return last.size
            sizes = [size for size in _SECOND_SIZES if size <= self._limit]
            return next((size for size in sizes if _must_fit(last, size)), min(sizes, default=None))
        # Some operations take a workspace only for a large batch, so the last measure is made near the answer.
        empty_caches()
        tops = filter(None, (forecast.largest(LARGEST_SIZE) for forecast in self._forecasts(runs).values()))
        size = min(int(min(tops, default=0) * _REHEARSAL), self._limit)
        return size if size > last.size else None

    def _try_one(self) -> Answer:
        assert self._failed
        if self._failed.size > 1:
            failure = _shortage(self._failed)
            try:
                if self._try(1):
                    return self._closed()
            except IpygpuError:
                raise
            except Exception as error:  # noqa: BLE001 - the step may need two samples
                reason = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
                raise NothingFitsError(f"A batch of 2 {failure}, and a batch of 1 fails with {reason}.") from None
        raise NothingFitsError(f"Even a batch of 1 {_shortage(self._failed)}.")

    def _follow_forecast(self, runs: Sequence[Run]) -> Answer | None:
        self._saved.restore()
        forecasts = self._forecasts(runs)
        sizes = [size for forecast in forecasts.values() if (size := forecast.largest(self._limit))]
        if not sizes:
            return None
        size = max(min(sizes), _FIRST_SIZE)
        if not (size in self._passed or self._try(size)):
            return None
        run = self._passed[size]
        for place, forecast in forecasts.items():
            history = run.readings[place].history if place in run.readings else None
            if not (history and forecast.check(Sample(size, history))):
                return None
        if size == self._limit:
            return Answer(run, "limit", forecasts=forecasts)
        if any(forecast.is_tight(size) for forecast in forecasts.values()):
            return Answer(run, "gpu", tenth_more(size), forecasts)
        return None

    def _forecasts(self, runs: Sequence[Run]) -> dict[Place, Forecast]:
        """None at all, unless there is one for each GPU that the step uses."""
        forecasts = {}
        for place in runs[-1].readings:
            histories = [(run.size, run.readings[place].history) for run in runs if place in run.readings]
            samples = [Sample(size, history) for size, history in histories if history]
            trials = self._trials[place.framework]
            layout, capacity = trials.layout(place.device), trials.capacity(place.device)
            if len({sample.batch for sample in samples}) < 2 or not (layout and capacity):
                return {}
            forecasts[place] = Forecast(samples, layout, capacity, is_restored=self._saved.has_tensors)
        return forecasts if all(forecast.is_usable for forecast in forecasts.values()) else {}

    def _search(self) -> Answer:
        while self._passed:
            low = max(self._passed)
            if self._failed is None and low < self._limit and self._has_stopped_growing():
                return Answer(self._passed[low], "nothing")
            is_closed = low == self._limit or (self._failed and self._failed.size <= max(low + 1, low * (1 + _CLOSE)))
            if not is_closed:
                self._try(self._next_size(low))
            elif low <= _FIRST_SIZE or self._try(low, _LONG_ROW):
                return self._closed()
        return self._try_one()

    def _closed(self) -> Answer:
        run = self._passed[max(self._passed)]
        if self._failed is None:
            return Answer(run, "nothing" if run.size == LARGEST_SIZE else "limit")
        return Answer(run, "ram" if self._failed.outcome == "ram" else "gpu", self._failed.size)

    def _next_size(self, low: int) -> int:
        # Each miss in the same direction doubles the stride, so a bad guess costs few runs.
        stride = _CLOSE * 2 ** max(0, abs(self._streak) - 1)
        guess = self._guess()
        if self._failed is None:
            furthest = max(run.size for run in self._runner.runs)
            size = (
                min(max(guess, low * min(1 + stride, _JUMP)), furthest * _LONGEST_JUMP) if guess else furthest * _JUMP
            )
            return min(max(low + 1, int(size)), self._limit)
        high = self._failed.size
        size = math.sqrt(low * high)
        if guess and guess > size:
            size = max(size, min(guess, high / (1 + stride)))
        elif guess and self._streak < 3:
            size = min(size, max(guess, low * (1 + _CLOSE)))
        return min(max(low + 1, round(size)), high - 1)

    def _guess(self) -> float | None:
        """Where the line through the two largest sizes that ran meets the top of a GPU."""
        ran = {run.size: run for run in self._runner.runs if run.outcome == "ran"} | self._passed
        sizes = sorted(size for size in ran if self._failed is None or size < self._failed.size)
        if len(sizes) < 2:
            return None
        small, large = ran[sizes[-2]], ran[sizes[-1]]
        guesses = []
        for place, reading in large.readings.items():
            lower = small.readings[place].height if place in small.readings else None
            if lower and reading.height and reading.capacity and reading.height > lower + MIB:
                slope = (reading.height - lower) / (large.size - small.size)
                guesses.append(large.size + (reading.capacity * (1 - _CLOSE) - reading.height) / slope)
        return max(1, min(guesses)) if guesses else None

    def _has_stopped_growing(self) -> bool:
        large = self._passed[max(self._passed)]
        smaller = [size for size in self._passed if size * _JUMP <= large.size]
        if large.size < _FLAT_FROM or not smaller:
            return False
        small = self._passed[max(smaller)]
        if any(reading.height is None for reading in large.readings.values()):
            return large.size >= _LARGEST_BLIND_SIZE
        return all(_is_flat(small.readings.get(place), reading) for place, reading in large.readings.items())


class NothingFitsError(IpygpuError):
    pass


def _must_fit(run: Run, size: int) -> bool:
    """Whether a next step of this size has room, even if all that a step frees again grows with the batch."""
    for reading in run.readings.values():
        if not (reading.history and reading.capacity):
            return False
        passing = [new for new in reading.history.allocations if new.start >= 0 and new.end is not None]
        rise = highest_allocated(replace(reading.history, allocations=passing))
        if reading.in_use + rise * size / run.size > _SURE_SHARE * reading.capacity:
            return False
    return True


def _is_flat(small: Reading | None, large: Reading) -> bool:
    if not (small and small.height and large.height) or large.height > small.height * 1.01 + MIB:
        return False
    if not (small.traffic and large.traffic):
        return True
    # The optimizer's peak can hide growing activations, but they still raise the average allocation.
    averages = [traffic.size / max(1, traffic.allocations) for traffic in (small.traffic, large.traffic)]
    return averages[1] <= averages[0] * 1.0001


def _shortage(run: Run) -> str:
    if run.outcome == "ram":
        return "runs out of the host's RAM"
    failure = run.failure
    places = [place for place in run.readings if failure and place.device == failure.device]
    if not (failure and failure.asked and places and (capacity := run.readings[places[0]].capacity)):
        return "runs out of GPU memory"
    in_use = f" on top of {size_text(failure.in_use)}" if failure.in_use else ""
    return (
        f"runs out of GPU memory: it asks for {size_text(failure.asked)}{in_use}, "
        f"and this kernel can use {size_text(capacity)} of {failure.device}"
    )
