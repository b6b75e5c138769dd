"""Runs the step once, and reads the allocators before and after."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ipygpu import frameworks
from ipygpu.frameworks.base.allocations import History, Recording
from ipygpu.frameworks.base.batches import BatchTrials, Traffic
from ipygpu.frameworks.base.memory import GIB, HOST, Failure, Pool
from ipygpu.gpumem import allocators
from ipygpu.gpumem.batches import tracebacks
from ipygpu.gpumem.oom.errors import read_error
from ipygpu.gpumem.peak.replay import highest_allocated
from ipygpu.system import interrupts

Outcome = Literal["ran", "gpu", "ram"]


class Place(NamedTuple):
    framework: str
    device: str


@dataclass(frozen=True)
class Reading:
    """What one run did to one allocator."""

    peak: int | None
    reserved: int | None
    """It stands in for an unknown peak, where the cache was empty before the run."""
    in_use: int
    capacity: int | None
    traffic: Traffic | None
    history: History | None

    @property
    def height(self) -> int | None:
        return self.peak or self.reserved


@dataclass(frozen=True)
class Run:
    size: int
    outcome: Outcome
    readings: Mapping[Place, Reading] = field(default_factory=dict)
    """For the allocators that it used."""
    failure: Failure | None = None


class Runner:
    def __init__(self, step: Callable[[int], object], trials: Mapping[str, BatchTrials]) -> None:
        self._step, self._trials = step, trials
        self.runs: list[Run] = []
        self.last_size = 0
        self.why_no_history: str | None = None

    def run(self, size: int) -> Run:
        """An error that is not about memory is raised again."""
        self.last_size = size
        before = _pools()
        traffic = {place: self._traffic(place) for place in before}
        recordings: list[Recording] = []
        try:
            for framework in frameworks.registered().values():
                if (allocations := framework.allocations()) and (recording := allocations.record()):
                    recordings.append(recording)  # noqa: PERF401 - each must be finished, whatever happens next
            failure = self._call(size)
            gc.collect()
        finally:
            with interrupts.deferred():
                histories = [history for recording in recordings for history in recording.finish()]
        self.why_no_history = next(filter(None, (recording.why_partial() for recording in recordings)), None)
        whole = {Place(history.framework, history.device): history for history in histories if history.is_whole}
        readings = {
            place: reading
            for place, pool in _pools().items()
            if (reading := self._read(place, pool, before.get(place), traffic.get(place), whole.get(place)))
        }
        if any(reading.traffic for reading in readings.values()):  # then one that shows no sign of work is idle
            readings = {place: reading for place, reading in readings.items() if reading.traffic or reading.peak}
        outcome: Outcome = "gpu" if self._was_cut_short(readings) else "ran"
        if failure:
            outcome = "ram" if failure.device == HOST else "gpu"
        self.runs.append(Run(size, outcome, readings, failure))
        return self.runs[-1]

    def _call(self, size: int) -> Failure | None:
        outer = sys.exc_info()[1]
        try:
            self._step_and_wait(size)
        except BaseException as error:
            tracebacks.detach(error, outer)
            failure = self._failure_of(error)
            tracebacks.empty_frames(error)
            if failure is None:
                raise error  # on Python 3.10, a bare `raise` would bring the old frames back
            return failure
        return None

    def _step_and_wait(self, size: int) -> None:
        result = self._step(size)
        for trials in self._trials.values():
            trials.wait(result)

    def _failure_of(self, error: BaseException) -> Failure | None:
        if not isinstance(error, Exception):
            return None
        failure = read_error(error)
        if failure is None:
            return Failure(device=HOST) if isinstance(error, MemoryError) else None
        return failure if failure.disguise is None or self._could_be_full() else None

    def _could_be_full(self) -> bool:
        """An error that does not mention memory has other causes too. The step's tensors are still alive here."""
        for place, pool in _pools().items():
            capacity = self._capacity(place, pool)
            if capacity is None or pool.reserved is None:
                if any(run.outcome == "ran" for run in self.runs):
                    return True
            elif capacity - pool.reserved <= min(GIB, capacity // 6):
                return True
        return False

    def _was_cut_short(self, readings: Mapping[Place, Reading]) -> bool:
        """Whether the step caught the error itself. cuDNN does so too, but it then goes on with the work."""
        for place, reading in readings.items():
            if reading.traffic and reading.traffic.refusals:
                earlier = (run.readings.get(place) for run in self.runs if run.outcome == "ran")
                counts = [other.traffic.allocations for other in earlier if other and other.traffic]
                if reading.traffic.allocations < min(counts, default=0):
                    return True
        return False

    def _read(
        self, place: Place, pool: Pool, before: Pool | None, earlier: Traffic | None, history: History | None
    ) -> Reading | None:
        if traffic := self._traffic(place):
            traffic = Traffic(*(now - then for now, then in zip(traffic, earlier or Traffic(), strict=True)))
            if not any(traffic):
                return None
        peak = highest_allocated(history) if history else None
        # The counter is the user's, and is never reset. It tells something only when it has moved.
        if peak is None and (before is None or pool.peak != before.peak):
            peak = pool.peak
        reserved = pool.reserved if allocators.memory_of(place.framework).returns_memory else None
        return Reading(peak, reserved, pool.in_use, self._capacity(place, pool), traffic, history)

    def _traffic(self, place: Place) -> Traffic | None:
        return self._trials.get(place.framework, BatchTrials()).traffic(place.device)

    def _capacity(self, place: Place, pool: Pool) -> int | None:
        with suppress(RuntimeError):  # after a fault on the GPU
            return pool.limit or self._trials.get(place.framework, BatchTrials()).capacity(place.device)
        return None


def empty_caches() -> None:
    gc.collect()
    for memory in allocators.memories().values():
        with suppress(RuntimeError):  # after a fault on the GPU
            memory.empty_cache()


def _pools() -> dict[Place, Pool]:
    return {Place(pool.framework, pool.device): pool for pool in allocators.pools()}
