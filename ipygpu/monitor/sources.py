"""Where samples come from: the machine, or the labelled simulation."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

import psutil

from ipygpu.monitor.samples import HostReading, Sample
from ipygpu.nvidia.nvml import Client, Gpu, Nvml, UnavailableError
from ipygpu.system import cgroups, pci
from ipygpu.system.processes import Identities, Identity

_GIB = 2**30


class Source(Protocol):
    simulated: bool

    def read(self, *, may_wake: bool) -> Sample: ...

    def rest(self) -> None:
        """Let go of the driver, which keeps a laptop's GPU awake while it is held."""


class HostMeter:
    """RAM and CPU within the cgroup's limits, where it has any."""

    def __init__(self, root: str = "/") -> None:
        self._cpu_limit, self._memory_limit = cgroups.limits(None, root)
        self._last: tuple[float, float] | None = None
        self._cpus = list(range(os.cpu_count() or 1))
        with suppress(AttributeError, OSError):  # only Linux has it
            self._cpus = sorted(os.sched_getaffinity(0))

    def read(self) -> HostReading:
        try:
            machine = psutil.virtual_memory()
            cpus, seconds, is_cpu_limited = self._cpu_seconds()
        except OSError:
            return HostReading()
        limit = self._memory_limit if self._memory_limit and self._memory_limit.size < machine.total else None
        used, total = (limit.used(), limit.size) if limit else (machine.total - machine.available, machine.total)
        before, self._last = self._last, (time.monotonic(), seconds)
        percent = None
        if before and self._last[0] > before[0]:
            percent = round(min(100, max(0, 100 * (seconds - before[1]) / (self._last[0] - before[0]) / cpus)), 1)
        return HostReading(used, total, percent, cpus, limit is not None or is_cpu_limited)

    def _cpu_seconds(self) -> tuple[float, float, bool]:
        limit = self._cpu_limit
        if limit and limit.cpus < len(self._cpus) and (seconds := limit.seconds_used()) is not None:
            return limit.cpus, seconds, True
        every = psutil.cpu_times(percpu=True)
        ours = [every[index] for index in self._cpus if index < len(every)] or every
        return len(ours), sum(it.user + it.system + getattr(it, "nice", 0) for it in ours), len(ours) < len(every)


class Machine:
    simulated = False

    def __init__(self, root: str = "/") -> None:
        self._host = HostMeter(root)
        self._root = root
        self._has_card = any(card.vendor == "NVIDIA" for card in pci.display_cards(root))
        self._nvml = Nvml()
        self._identities = Identities()

    def read(self, *, may_wake: bool) -> Sample:
        sample = Sample(time.time(), "ok", host=self._host.read())
        # A card that is bound to another module, as for a virtual machine, may sleep for ever. NVML won't wake it.
        if not may_wake and any(card.module == "nvidia" and card.is_asleep for card in pci.display_cards(self._root)):
            return replace(sample, status="asleep", reason="The GPU is suspended to save power.")
        try:
            gpus = self._nvml.gpus()
        except UnavailableError as error:
            return replace(
                sample, status="no-gpu" if error.is_absent and not self._has_card else "error", reason=str(error)
            )
        if not gpus:
            return replace(sample, status="no-gpu", reason="The NVIDIA driver lists no GPU.")
        used, total = sample.host.memory_used, sample.host.memory_total
        gpus = [replace(gpu, memory_used=used, memory_total=total) if gpu.memory_is_shared else gpu for gpu in gpus]
        identities = self._identities.of(client.pid for gpu in gpus for client in gpu.clients)
        return replace(sample, time=time.time(), gpus=tuple(gpus), identities=identities)

    def rest(self) -> None:
        self._nvml.close()


class Simulation:
    """A made-up GPU for machines that have none. It is used only when asked for, and the host is real."""

    simulated = True

    def __init__(self) -> None:
        self._host = HostMeter()

    def read(self, *, may_wake: bool) -> Sample:
        now = time.time()
        is_training = now % 40 < 32  # then it validates
        sway = math.sin(now / 2)
        clients = (Client(-1, int((7.5 + sway / 2 if is_training else 4) * _GIB), False), Client(-2, 3 * _GIB, False))
        used = sum(client.memory_used or 0 for client in clients) + _GIB // 4
        load = round(88 + 8 * sway) if is_training else 24
        gpu = Gpu("0", "simulated", "Simulated GPU", used, 16 * _GIB, clients=clients)
        gpu = replace(gpu, utilization=load, temperature=45 + load // 4, power=20 + load / 2, power_limit=70)
        identities = {-1: Identity("simulated training job"), -2: Identity("simulated idle notebook")}
        return Sample(now, "ok", None, True, self._host.read(), (gpu,), identities)

    def rest(self) -> None:
        pass
