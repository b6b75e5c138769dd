"""One thread that samples while someone is watching. Nothing else ever touches NVML."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from ipygpu.monitor.history import History
from ipygpu.monitor.samples import Sample
from ipygpu.monitor.sources import HostMeter, Machine, Simulation, Source

_STALL_SECONDS = 3.0
_FRESH_SECONDS = 2.0


class Sampler:
    def __init__(
        self, *, demo: bool = False, interval: float = 1.0, on_change: Callable[[], None] | None = None
    ) -> None:
        """`on_change` is called on the sampler's thread after each sample, and once when it falls quiet."""
        self.demo, self.interval = demo, interval
        self.history = History()
        self._on_change = on_change
        self._latest = Sample(time.time(), "starting", "Waiting for the NVIDIA driver.", demo)
        self._fresh_span = 0.0, 0.0
        self._wanted = threading.Condition()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()
        self._until = 0.0
        self._glance = self._stopped = False
        self._source: Source | None = None
        self._in_driver_since: float | None = None
        self._spare_meter: HostMeter | None = None

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._until

    @property
    def is_fresh(self) -> bool:
        """Whether the latest sample is of now. It goes by the wall clock, which runs on while a laptop sleeps."""
        return self._fresh_span[0] <= time.time() < self._fresh_span[1] and self._stalled_for() is None

    def keep_sampling(self, seconds: float) -> None:
        with self._wanted:  # or the lease could run out, and the thread fall asleep, between these two steps
            was_active, self._until = self.is_active, time.monotonic() + seconds
            if not was_active:
                self._rouse()

    def glance(self) -> None:
        """Take one sample, unless that would wake a suspended GPU."""
        with self._wanted:
            if not self.is_active:
                self._glance = True
                self._rouse()

    def stop(self) -> None:
        with self._wanted:
            self._stopped = True
            self._wanted.notify()
        if self._thread and os.getpid() == self._pid:
            self._thread.join(1)

    def latest(self) -> Sample:
        seconds = self._stalled_for()
        if seconds is None:
            return self._latest
        self._spare_meter = self._spare_meter or HostMeter()
        reason = f"The NVIDIA driver has not answered for {seconds:.0f} s."
        return replace(self._latest, status="stalled", reason=reason, host=self._spare_meter.read())

    def _stalled_for(self) -> float | None:
        since = self._in_driver_since
        return None if since is None or (seconds := time.monotonic() - since) < _STALL_SECONDS else seconds

    def _rouse(self) -> None:
        # A forked worker has no thread and no usable NVML, and must not start either.
        if self._thread is None and os.getpid() == self._pid:
            self._thread = threading.Thread(target=self._run, daemon=True, name="ipygpu-sampler")
            self._thread.start()
        self._wanted.notify()

    def _run(self) -> None:
        while not self._stopped:
            began, is_active = time.monotonic(), self.is_active
            if is_active or self._glance:
                self._take(may_wake=is_active)
            if not is_active:
                self._rest()
            if self._on_change:
                self._on_change()
            with self._wanted:
                if is_active:
                    # A slow driver gets a pause too, so that the thread is never inside it all the time.
                    pause = max(self.interval / 4, began + self.interval - time.monotonic())
                    self._wanted.wait_for(lambda: self._stopped or self._glance, pause)
                else:
                    self._wanted.wait_for(lambda: self._stopped or self._glance or self.is_active)
        self._rest()

    def _take(self, *, may_wake: bool) -> None:
        began = self._in_driver_since = time.monotonic()
        try:
            self._source = self._source or (Simulation() if self.demo else Machine())
            sample = self._source.read(may_wake=may_wake)
        except Exception as error:  # noqa: BLE001 - shown to the user, and tried again
            sample = Sample(time.time(), "error", f"Sampling failed: {type(error).__name__}: {error}", self.demo)
        self.history.add(sample)
        # It lasts until the next is overdue, and a slow driver will be as slow with that one.
        lasts = max(_FRESH_SECONDS, 2 * self.interval) + min(time.monotonic() - began, _STALL_SECONDS)
        self._latest, self._glance, self._in_driver_since = sample, False, None
        self._fresh_span = time.time(), time.time() + lasts

    def _rest(self) -> None:
        if self._source:
            self._in_driver_since = time.monotonic()
            self._source.rest()
            self._in_driver_since = None
