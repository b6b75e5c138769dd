"""The CPU and memory limits that a container or a batch job puts on a process, in cgroup v1 or v2."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ipygpu.system.files import read_text


@dataclass(frozen=True)
class CpuLimit:
    cpus: float
    folder: str

    def seconds_used(self) -> float | None:
        microseconds = re.search(r"^usage_usec (\d+)", read_text(self.folder, "cpu.stat"), re.MULTILINE)
        if microseconds:
            return int(microseconds[1]) / 1e6
        nanoseconds = read_text(self.folder, "cpuacct.usage").strip()
        return int(nanoseconds) / 1e9 if nanoseconds.isdigit() else None


@dataclass(frozen=True)
class MemoryLimit:
    size: int
    folder: str

    def used(self) -> int:
        # The group's own usage figure counts the page cache, which is given back on demand.
        figures = dict(re.findall(r"^(\w+) (\d+)", read_text(self.folder, "memory.stat"), re.MULTILINE))
        held = figures.get("anon") or figures.get("total_rss", 0), figures.get("total_shmem") or figures.get("shmem", 0)
        return min(self.size, sum(map(int, held)))


def limits(pid: int | None, root: str = "/") -> tuple[CpuLimit | None, MemoryLimit | None]:
    """The tightest of the limits on the process's group and its parents."""
    cpus = []
    for folder in _folders(pid, root):
        quota = read_text(folder, "cpu.max").split() or [
            read_text(folder, name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(map(str.isdigit, quota)):
            cpus.append(CpuLimit(int(quota[0]) / int(quota[1]), folder))
    fewest_cpus = min(cpus, key=lambda limit: limit.cpus, default=None)
    least_memory = min(memory_limits(pid, root), key=lambda limit: limit.size, default=None)
    return fewest_cpus, least_memory


def memory_limits(pid: int | None, root: str = "/") -> Iterator[MemoryLimit]:
    """Those of the process's group and of each of its parents."""
    for folder in _folders(pid, root):
        size = (read_text(folder, "memory.max") or read_text(folder, "memory.limit_in_bytes")).strip()
        if size.isdigit():
            yield MemoryLimit(int(size), folder)


def _folders(pid: int | None, root: str) -> Iterator[str]:
    membership = read_text(root, "proc", str(pid or "self"), "cgroup")
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", membership, re.MULTILINE):
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):
            yield os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])
