"""The host's RAM and CPU, within the cgroup's limits where it has any."""

from __future__ import annotations

import time
from typing import NamedTuple

import psutil

from ipygpu.monitor.samples import HostReading
from ipygpu.system import cgroups, cpus


class _CpuTime(NamedTuple):
    moment: float
    seconds_used: float
    cpus: float
    is_limited: bool


class HostMeter:
    """CPU use is the difference between two readings, so the first reading has none."""

    def __init__(self, root: str = "/") -> None:
        self._cpu_limit, self._memory_limit = cgroups.limits(None, root)
        self._allowed_cpus = cpus.allowed()
        self._previous: _CpuTime | None = None

    def read(self) -> HostReading:
        try:
            machine = psutil.virtual_memory()
            cpu = self._cpu_time()
        except OSError:
            return HostReading()
        percent = _percent_between(self._previous, cpu) if self._previous else None
        self._previous = cpu
        limit = self._memory_limit
        if limit and limit.size < machine.total:
            return HostReading(limit.used(), limit.size, percent, cpu.cpus, is_limited=True)
        return HostReading(machine.total - machine.available, machine.total, percent, cpu.cpus, cpu.is_limited)

    def _cpu_time(self) -> _CpuTime:
        limit = self._cpu_limit
        if limit and limit.cpus < len(self._allowed_cpus) and (seconds := limit.seconds_used()) is not None:
            return _CpuTime(time.monotonic(), seconds, limit.cpus, is_limited=True)
        every_cpu = psutil.cpu_times(percpu=True)
        allowed = [every_cpu[index] for index in self._allowed_cpus if index < len(every_cpu)] or every_cpu
        used = sum(cpu.user + cpu.system + getattr(cpu, "nice", 0) for cpu in allowed)
        return _CpuTime(time.monotonic(), used, len(allowed), is_limited=len(allowed) < len(every_cpu))


def _percent_between(earlier: _CpuTime, later: _CpuTime) -> float | None:
    if later.moment <= earlier.moment:
        return None
    share = (later.seconds_used - earlier.seconds_used) / (later.moment - earlier.moment) / later.cpus
    return round(min(100, max(0, 100 * share)), 1)
