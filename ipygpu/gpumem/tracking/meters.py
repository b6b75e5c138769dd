"""How memory changes while something runs. It reads the peak counters, and never resets one."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem import allocators

_INTERVAL = 0.01
_INTERVAL_BESIDE_HISTORY = 0.1
"""A history gives the GPU's peak, and each sample takes Python's global lock from the training loop."""


class Meter(NamedTuple):
    """A device, and the framework whose allocator is read. For the host it is the process's resident memory."""

    device: str
    framework: str | None


class _Level(NamedTuple):
    now: int
    peak: int | None


@dataclass(frozen=True)
class Usage:
    device: str
    framework: str | None
    before: int
    after: int
    peak: int
    peak_is_sampled: bool

    @property
    def meter(self) -> Meter:
        return Meter(self.device, self.framework)

    @property
    def change(self) -> int:
        return self.after - self.before


class UsageSampler:
    """A counter that rises during a run gives the run's exact peak. Below an older peak, only samples can.

    One thread serves every run, and sleeps between them: starting one would take longer than a short cell.
    """

    def __init__(self, has_history: Callable[[], bool] = lambda: False) -> None:
        self._has_history = has_history
        self._before: dict[Meter, _Level] = {}
        self._highest: dict[Meter, int] = {}
        self._running, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True, name="ipygpu-peak")
        self._thread.start()

    def begin(self) -> None:
        self._before = _levels()
        self._highest = {meter: level.now for meter, level in self._before.items()}
        self._running.set()

    def close(self) -> None:
        self._closed.set()
        self._running.set()
        self._thread.join(1)

    def finish(self) -> tuple[Usage, ...]:
        self._running.clear()
        usages = []
        for meter, level in _levels().items():
            before = self._before.get(meter, _Level(0, 0))  # an allocator that began during the run
            sampled = max(self._highest.get(meter, 0), level.now)
            has_risen = level.peak is not None and before.peak is not None and level.peak > before.peak
            # Linux updates its counter lazily, so there a sample may be a few pages above it.
            is_exact = has_risen and (meter.device == HOST or (level.peak or 0) >= sampled)
            # A counter that fell was reset during the run, so it saw a part of it.
            peak = max(sampled, level.peak or 0) if level.peak != before.peak else sampled
            usages.append(Usage(*meter, before.now, level.now, peak, not is_exact))
        return tuple(usages)

    def _sample(self) -> None:
        while self._running.wait():
            if self._closed.wait(_INTERVAL_BESIDE_HISTORY if self._has_history() else _INTERVAL):
                return
            highest = self._highest  # a slow reading must not land in the next run
            for meter, level in _levels().items():
                highest[meter] = max(highest.get(meter, 0), level.now)


def resident_size() -> int | None:
    with suppress(psutil.Error, OSError):
        return _process(os.getpid()).memory_info().rss
    return None


@functools.cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def _resident_peak() -> int | None:
    if sys.platform == "win32":
        return _process(os.getpid()).memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _levels() -> dict[Meter, _Level]:
    levels = {Meter(pool.device, pool.framework): _Level(pool.in_use, pool.peak) for pool in allocators.pools()}
    if (now := resident_size()) is not None:
        levels[Meter(HOST, None)] = _Level(now, _resident_peak())
    return levels
