"""The samples for every form of the command, with their notebooks named, and written to the log."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipygpu.monitor import samples
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.terminal.names import Names

if TYPE_CHECKING:
    from ipygpu.monitor.log.writer import LogWriter

INTERVAL = 1.0
# How long a sample waits for a Jupyter server. In a series, a late answer serves the next sample.
_PATIENCE_FOR_ONE, _PATIENCE_IN_A_SERIES = 1.0, 0.2


class Feed:
    """The log is written on the sampler's thread, so a terminal or a pipe that blocks leaves no gap in it."""

    def __init__(self, *, demo: bool, log: str | None, once: bool) -> None:
        self.log_path = log
        self.on_sample: Callable[[], None] = lambda: None
        self._log = _open_log(log) if log is not None else None
        self._log_lock = threading.Lock()
        self._once = once
        self._is_over = False
        self._count = 0
        self._arrived = threading.Event()
        self._names = Names()
        self._sampler = Sampler(demo=demo, interval=INTERVAL, on_change=self._sampled)
        self.history = self._sampler.history

    def __enter__(self) -> Feed:
        self._sampler.keep_sampling(math.inf)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._sampler.stop()
        if self._log and self._log_lock.acquire(timeout=1):  # a write may be stuck on a dead mount
            self._log.close()

    @property
    def log_problem(self) -> str | None:
        return self._log.problem if self._log else None

    def wait(self, seconds: float) -> bool:
        """Whether a new sample came in that time."""
        deadline = time.monotonic() + seconds
        # In short waits, because on Windows Ctrl-C does not end one.
        while not self._arrived.wait(min(0.25, max(0, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                return False
        self._arrived.clear()
        return True

    def first(self, seconds: float) -> dict[str, Any]:
        """The first sample that is current or, after that long, whatever there is."""
        deadline = time.monotonic() + seconds
        self.wait(seconds)
        # Where imports are slow, as from a network's disk, the first can be old before its notebooks are named.
        while not (sample := self.latest())["fresh"] and time.monotonic() < deadline:
            time.sleep(0.05)
        return sample

    def latest(self) -> dict[str, Any]:
        """In the form of the server's `sample` route. It never waits."""
        is_fresh, sample = self._sampler.is_fresh, self._sampler.latest()
        age = round(max(0, time.time() - sample.time), 3)
        found = {"age": age, "fresh": is_fresh, **samples.to_dict(sample, self._names.owners())}
        if sample.status == "stalled":  # the sampler's thread is stuck, and can't record this itself
            self._record(found)
        return found

    def _sampled(self) -> None:
        if self._is_over:
            return
        self._is_over = self._once
        sample = self._sampler.latest()
        # A log records the running cell, so it asks each time. Otherwise the servers are spared every second question.
        if self._log or self._count % 2 == 0 or self._names.has_strangers(sample):
            with suppress(Exception):  # it would end the sampler's thread, and readings matter more than names
                self._names.update(sample, _PATIENCE_FOR_ONE if self._once else _PATIENCE_IN_A_SERIES)
        self._count += 1
        if self._log:
            self._record(samples.to_dict(sample, self._names.owners()))
        self._arrived.set()
        self.on_sample()

    def _record(self, sample: dict[str, Any]) -> None:
        if self._log and self._log_lock.acquire(timeout=0.1):
            try:
                self._log.write(sample)
            finally:
                self._log_lock.release()


def _open_log(path: str) -> LogWriter:
    from ipygpu.monitor.log.writer import LogWriter

    return LogWriter(path)
