"""When samples are taken, and which stretch of time each one stands for."""

from __future__ import annotations

import random
import threading
import time
from contextlib import suppress
from functools import partial

from ipygpu.profiling.record.snapshot import Snapshot
from ipygpu.profiling.record.switching import SwitchInterval

_SHORTEST_INTERVAL = 0.004
_LONGEST_SHARE = 1 / 150
"""Of the time so far. It keeps the samples dense in the first seconds, which are joined to the profiler's capture."""
_GROWTH = 0.012
"""Later, the interval is this times the root of the seconds. So a minute takes 1,400 samples, and ten hours 32,000."""


class Pace:
    """Ticks fall whatever the threads are doing, and a sample stands for all the ticks that it is late for.

    If each wait began anew after a sample, a long call that holds the GIL would take time from the lines around it.
    """

    def __init__(self, since: int, sparseness: float = 1) -> None:
        self._since, self._sparseness = since, sparseness
        self._chance = random.Random()  # the user's own random numbers must stay as they would be
        self._switch = SwitchInterval()
        self._alarm = threading.Lock()  # waiting on an Event would run Python
        self._alarm.acquire()
        self._has_waited = False
        self.start = self._last = time.perf_counter_ns()
        self._due = self.start + self._interval()

    def refine(self) -> None:
        """Take a sample now, and go back to the shortest interval. Any thread may ask."""
        self._since = time.perf_counter_ns()
        with suppress(RuntimeError):
            self._alarm.release()

    def next_samples(self) -> list[tuple[Snapshot, int, int]]:
        """Snapshots, each with the start and end of the time that it stands for. That ends halfway to the next tick."""
        first, *later = self._wait()
        return [self._sample(first), *(self._sample(snapshot) for snapshot in later if snapshot.time >= self._due)]

    def _sample(self, snapshot: Snapshot) -> tuple[Snapshot, int, int]:
        start = self._last
        self._switch.adapt(snapshot, lateness=(snapshot.time - self._due) / 1e9)
        self._due = min(self._due, snapshot.time)
        while self._due <= snapshot.time:
            interval = self._interval()
            self._last = max(start, self._due + interval // 2)
            self._due += interval
        return snapshot, start, self._last

    def _wait(self) -> list[Snapshot]:
        left = self._due - time.perf_counter_ns()
        if left <= 0 and self._has_waited:
            # A long call took the GIL in the middle of the last sample. Its thread has stopped at that call's end.
            self._has_waited = False
            return [Snapshot.now()]
        self._has_waited = True
        seconds = left / 1e9 if left > 0 else _SHORTEST_INTERVAL  # however slow samples are, the cell gets its turn
        return self._switch.snapshots_after(partial(self._alarm.acquire, timeout=seconds))

    def _interval(self) -> int:
        """It varies, so that the samples can't fall in with a loop's rhythm."""
        seconds = max(0, time.perf_counter_ns() - self._since) / 1e9
        mean = self._sparseness * max(_SHORTEST_INTERVAL, min(_LONGEST_SHARE * seconds, _GROWTH * seconds**0.5))
        return round(1e9 * mean * self._chance.uniform(0.5, 1.5))
