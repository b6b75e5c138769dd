"""One thread that takes a sample at each interval while someone is watching, and keeps the history."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace

from ipygpu.monitor.history import History
from ipygpu.monitor.host import HostMeter
from ipygpu.monitor.samples import HostReading, Sample
from ipygpu.monitor.sources import Machine, Simulation, Source
from ipygpu.nvidia.readings import STALL_SECONDS, nvml_thread

_FRESH_SECONDS = 2.0


class Sampler:
    def __init__(
        self, *, demo: bool = False, interval: float = 1.0, on_change: Callable[[], None] | None = None
    ) -> None:
        """`on_change` is called on the sampler's thread after each sample, during a stall, and at a pause."""
        self.demo = demo
        self.interval = interval
        self.history = History()
        self._on_change = on_change
        self._latest = Sample(time.time(), "starting", "Waiting for the NVIDIA driver.", demo)
        self._fresh_span = 0.0, 0.0
        self._wanted = threading.Condition()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()
        self._active_until = 0.0
        self._wants_one_sample = False
        self._is_stopped = False
        self._source: Source | None = None
        self._nvml = nvml_thread()
        self._meter_while_stalled: HostMeter | None = None
        self._next_word_of_stall = 0.0

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._active_until

    @property
    def is_fresh(self) -> bool:
        """Whether the latest sample is current. It goes by the wall clock, which runs on while a laptop sleeps."""
        start, end = self._fresh_span
        return start <= time.time() < end and self._stalled_seconds() is None

    def keep_sampling(self, seconds: float) -> None:
        with self._wanted:  # or the time could run out, and the thread fall asleep, between these two steps
            was_active = self.is_active
            self._active_until = time.monotonic() + seconds
            if not was_active:
                self._wake()

    def sample_once(self) -> None:
        """Take one sample, unless that would wake a suspended GPU."""
        with self._wanted:
            if not self.is_active:
                self._wants_one_sample = True
                self._wake()

    def stop(self) -> None:
        with self._wanted:
            self._is_stopped = True
            self._wanted.notify()
        if self._thread and os.getpid() == self._pid:
            self._thread.join(1)
            if not self.demo:
                self._nvml.join(1)

    def latest(self) -> Sample:
        seconds = self._stalled_seconds()
        if seconds is None:
            return self._latest
        reason = f"The NVIDIA driver has not answered for {seconds:.0f} s."
        return replace(self._latest, status="stalled", reason=reason, host=self._host_now())

    def _host_now(self) -> HostReading:
        self._meter_while_stalled = self._meter_while_stalled or HostMeter()
        return self._meter_while_stalled.read()

    def _stalled_seconds(self) -> float | None:
        seconds = self._nvml.busy_seconds()
        return None if self.demo or seconds < STALL_SECONDS else seconds

    def _wake(self) -> None:
        # A forked worker inherits the sampler without its thread, and must not start one.
        if self._thread is None and os.getpid() == self._pid:
            self._thread = threading.Thread(target=self._run, daemon=True, name="ipygpu-sampler")
            self._thread.start()
        self._wanted.notify()

    def _run(self) -> None:
        while not self._is_stopped:
            began = time.monotonic()
            is_active = self.is_active
            if is_active or self._wants_one_sample:
                self._take_sample(may_wake=is_active)
            if not is_active:
                self._release_driver()
            if self._on_change:
                self._on_change()
            with self._wanted:
                if is_active:
                    # A slow driver gets a pause too, so that it is not being asked all the time.
                    pause = max(self.interval / 4, began + self.interval - time.monotonic())
                    self._wanted.wait_for(lambda: self._is_stopped or self._wants_one_sample, pause)
                else:
                    self._wanted.wait_for(lambda: self._is_stopped or self._wants_one_sample or self.is_active)
        self._release_driver()

    def _take_sample(self, *, may_wake: bool) -> None:
        began = time.monotonic()
        try:
            if self._source is None:
                self._source = Simulation() if self.demo else Machine(while_waiting=self._while_waiting)
            sample = self._source.read(may_wake=may_wake)
            if time.monotonic() - began > STALL_SECONDS:  # the host was read before the wait
                sample = replace(sample, host=self._host_now())
        except CancelledError:
            return
        except Exception as error:  # noqa: BLE001 - shown to the user, and tried again
            sample = Sample(time.time(), "error", f"Sampling failed: {type(error).__name__}: {error}", self.demo)
        self.history.add(sample)
        # A sample is fresh until the next is overdue, and a slow driver will be as slow with that one.
        lifetime = max(_FRESH_SECONDS, 2 * self.interval) + min(time.monotonic() - began, STALL_SECONDS)
        self._latest = sample
        self._wants_one_sample = False
        self._fresh_span = time.time(), time.time() + lifetime

    def _while_waiting(self) -> None:
        if self._is_stopped:
            raise CancelledError
        if self._on_change and self._stalled_seconds() and time.monotonic() >= self._next_word_of_stall:
            self._next_word_of_stall = time.monotonic() + self.interval
            self._on_change()

    def _release_driver(self) -> None:
        if self._source:
            self._source.release()
