"""This process's own RAM."""

from __future__ import annotations

import ctypes
from contextlib import suppress

import psutil

from ipygpu.system import cgroups


def private(process: psutil.Process) -> int:
    """Resident bytes, without the libraries and other files that Linux has mapped."""
    usage = process.memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def reserved(process: psutil.Process) -> int:
    """The bytes that it may write to, whether or not it has touched them."""
    usage = process.memory_info()
    return int(getattr(usage, "data", usage.vms))


def available() -> int:
    _, limit = cgroups.limits(None)
    free = int(psutil.virtual_memory().available)
    return min(free, limit.size - limit.used()) if limit else free


def give_back() -> None:
    """glibc keeps freed memory for the process until it is asked to return it. Other systems have no such call."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
