"""This process's own RAM."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from typing import NamedTuple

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


class Room(NamedTuple):
    bytes: int
    limit: int | None = None
    """The size of the cgroup's limit that leaves only this much, unless the machine's own RAM does."""


def room(root: str = "/") -> Room:
    """A parent group's larger limit may leave less, since other jobs count against it too."""
    rooms = [Room(limit.size - limit.used(), limit.size) for limit in cgroups.memory_limits(None, root)]
    return min([Room(int(psutil.virtual_memory().available)), *rooms], key=lambda room: room.bytes)


def available() -> int:
    return room().bytes


def give_back() -> None:
    """glibc keeps freed memory for the process until it is asked to return it. Other systems have no such call."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
