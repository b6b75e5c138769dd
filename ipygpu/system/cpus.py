"""How many CPUs a process may use."""

from __future__ import annotations

import os
from contextlib import suppress

from ipygpu.system import cgroups


def allowed(pid: int | None = None) -> list[int]:
    """The numbers of the CPUs that the process may run on."""
    with suppress(AttributeError, OSError):  # only Linux has it
        return sorted(os.sched_getaffinity(pid or 0))
    return list(range(os.cpu_count() or 1))


def usable(pid: int | None = None, root: str = "/") -> float:
    """A container's or a job's quota counts too, and it can be a fraction."""
    quota, _ = cgroups.limits(pid, root)
    count = len(allowed(pid))
    return min(count, quota.cpus) if quota else count
