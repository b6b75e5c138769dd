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


class Sampler:
    def __init__(
        self, *, demo: bool = False, interval: float = 1.0, on_change: Callable[[], None] | None = None
    ) -> None:
        """`on_change` is called on the sampler's thread after each sample, and once when it falls quiet."""
        self.demo, self.interval = demo, interval
        self.history = History()
        self._on_change = on_change
        self._latest = Sample(time.time(), "starting", "Waiting for the NVIDIA driver.", demo)
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()
        self._until = 0.0
        self._glance = self._stopped = False
        self._reading_since: float | None = None
        self._spare_meter: HostMeter | None = None

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._until

    @property
    def is_fresh(self) -> bool:
        return self._latest.status != "starting" and time.time() - self._latest.time < 2 * self.interval

    def keep_sampling(self, seconds: float) -> None:
        was_active, self._until = self.is_active, time.monotonic() + seconds
        if not was_active:
            self._rouse()

    def glance(self) -> None:
        """Take one sample, unless that would wake a suspended GPU."""
        if not self.is_active:
            self._glance = True
            self._rouse()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        if self._thread and os.getpid() == self._pid:
            self._thread.join(1)

    def latest(self) -> Sample:
        since = self._reading_since
        if since is None or time.monotonic() - since < _STALL_SECONDS:
            return self._latest
        self._spare_meter = self._spare_meter or HostMeter()
        reason = f"The NVIDIA driver has not answered for {time.monotonic() - since:.0f} s."
        return replace(self._latest, status="stalled", reason=reason, host=self._spare_meter.read())

    def _rouse(self) -> None:
        # A forked worker has no thread and no usable NVML, and must not start either.
        if self._thread is None and os.getpid() == self._pid:
            self._thread = threading.Thread(target=self._run, daemon=True, name="ipygpu-sampler")
            self._thread.start()
        self._wake.set()

    def _run(self) -> None:
        source: Source | None = None
        while not self._stopped:
            self._wake.clear()
            began, is_active = time.monotonic(), self.is_active
            if is_active or self._glance:
                self._glance, self._reading_since = False, began
                try:
                    source = source or (Simulation() if self.demo else Machine())
                    sample = source.read(may_wake=is_active)
                except Exception as error:  # noqa: BLE001 - shown to the user, and tried again
                    sample = Sample(
                        time.time(), "error", f"Sampling failed: {type(error).__name__}: {error}", self.demo
                    )
                self.history.add(sample)
                self._latest, self._reading_since = sample, None
            if source and not is_active:
                source.rest()
            if self._on_change:
                self._on_change()
            # A slow driver gets a pause too, so that the thread is never inside it all the time.
            self._wake.wait(max(self.interval / 4, began + self.interval - time.monotonic()) if is_active else None)
        if source:
            source.rest()
