"""Where samples come from: the machine, or the labelled simulation."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from ipygpu.monitor.host import HostMeter
from ipygpu.monitor.samples import Sample
from ipygpu.nvidia import readings
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.system import pci
from ipygpu.system.processes import Identity

_GIB = 2**30
_WAIT_SECONDS = 0.2


class Source(Protocol):
    def read(self, *, may_wake: bool) -> Sample: ...

    def release(self) -> None:
        """Let go of the driver, which keeps a laptop's GPU awake while it is held."""


class Machine:
    def __init__(self, root: str = "/", while_waiting: Callable[[], None] = lambda: None) -> None:
        """`while_waiting` is called often while the driver is slow, and may raise to give up on it."""
        self._root = root
        self._while_waiting = while_waiting
        self._host = HostMeter(root)
        self._has_card = any(card.vendor == "NVIDIA" for card in pci.display_cards(root))
        self._nvml = readings.nvml_thread()

    def read(self, *, may_wake: bool) -> Sample:
        """It waits for as long as the driver takes."""
        host = self._host.read()
        if not may_wake and self._is_asleep():
            return Sample(time.time(), "asleep", "The GPU is suspended to save power.", host=host)
        reading = self._wait_for_reading()
        if reading.problem:
            has_no_gpu = reading.problem == "no-gpu" or (reading.problem == "no-driver" and not self._has_card)
            return Sample(time.time(), "no-gpu" if has_no_gpu else "error", reading.reason, host=host)
        gpus = tuple(
            replace(gpu, memory_used=host.memory_used, memory_total=host.memory_total) if gpu.memory_is_shared else gpu
            for gpu in reading.gpus
        )
        return Sample(time.time(), "ok", host=host, gpus=gpus, identities=reading.identities)

    def release(self) -> None:
        self._nvml.release(self)

    def _is_asleep(self) -> bool:
        # A card that is bound to another module, as for a virtual machine, may sleep for ever. NVML won't wake it.
        return any(card.module == "nvidia" and card.is_asleep for card in pci.display_cards(self._root))

    def _wait_for_reading(self) -> readings.Reading:
        self._nvml.keep_open(self)
        request = self._nvml.request()
        while True:
            with suppress(futures.TimeoutError):
                return request.result(_WAIT_SECONDS)
            self._while_waiting()


class Simulation:
    """A made-up GPU for machines that have none. It is used only when asked for, and the host is real."""

    def __init__(self) -> None:
        self._host = HostMeter()

    def read(self, *, may_wake: bool) -> Sample:
        now = time.time()
        is_training = now % 40 < 32  # then it validates
        wave = math.sin(now / 2)
        job_memory = int((7.5 + wave / 2 if is_training else 4) * _GIB)
        notebook_memory = 3 * _GIB
        utilization = round(88 + 8 * wave) if is_training else 24
        gpu = Gpu(
            index="0",
            uuid="simulated",
            name="Simulated GPU",
            memory_used=job_memory + notebook_memory + _GIB // 4,
            memory_total=16 * _GIB,
            utilization=utilization,
            temperature=45 + utilization // 4,
            power=20 + utilization / 2,
            power_limit=70,
            clients=(Client(-1, job_memory, graphics_only=False), Client(-2, notebook_memory, graphics_only=False)),
        )
        identities = {-1: Identity("simulated training job"), -2: Identity("simulated idle notebook")}
        return Sample(now, "ok", simulated=True, host=self._host.read(), gpus=(gpu,), identities=identities)

    def release(self) -> None:
        pass
