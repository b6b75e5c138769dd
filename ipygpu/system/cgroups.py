"""The CPU and memory limits that a container or a batch job puts on a process."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ipygpu.system.files import read_text


@dataclass(frozen=True)
class Limits:
    cpus: int | None
    memory_left: int | None


def limits(pid: int | None, root: str = "/") -> Limits:
    """The tightest of the limits on the process's group and its parents, in cgroup v1 or v2."""
    cpus, memory = [], []
    for folder in _folders(pid, root):
        quota = read_text(folder, "cpu.max").split() or [
            read_text(folder, name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(map(str.isdigit, quota)):
            cpus.append(math.ceil(int(quota[0]) / int(quota[1])))
        limit = (read_text(folder, "memory.max") or read_text(folder, "memory.limit_in_bytes")).strip()
        if limit.isdigit():
            # The group's own usage figure counts the page cache, which is given back on demand.
            held = re.search(r"^(?:anon|total_rss) (\d+)", read_text(folder, "memory.stat"), re.MULTILINE)
            memory.append(max(0, int(limit) - (int(held[1]) if held else 0)))
    return Limits(min(cpus, default=None), min(memory, default=None))


def _folders(pid: int | None, root: str) -> Iterator[str]:
    membership = read_text(root, "proc", str(pid or "self"), "cgroup")
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", membership, re.MULTILINE):
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):
            yield os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])
