"""How many CPUs a process may use."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from contextlib import suppress
from functools import partial

from ipygpu.system import cgroups, gil

_MOMENT_MICROSECONDS = 30
_PR_SET_TIMERSLACK = 29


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


class Schedule:
    """What Linux's scheduler knows of the thread that makes this. Any thread may ask."""

    def __init__(self) -> None:
        self._file: int | None = None
        with suppress(OSError):
            self._file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            # Unlike `os.pread`, it keeps the GIL. Taking that back would interrupt the thread a second time.
            self._read, self._buffer = ctypes.PyDLL(None).pread, ctypes.create_string_buffer(100)

    def runnable_ns(self) -> int | None:
        """The time for which it has run or queued for a core. Unlike CPU time, a busy machine does not lower it."""
        if self._file is None:
            return None
        length = self._read(self._file, self._buffer, ctypes.c_size_t(len(self._buffer)), ctypes.c_long(0))
        try:
            ran, queued, *_ = map(int, self._buffer.raw[: max(0, length)].split())
        except ValueError:
            return None
        return ran + queued or None  # some kernels keep no count

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def wake_on_time() -> None:
    """Linux lets a thread's timers run 50 microseconds late, unless the thread asks otherwise."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def works_without_the_gil(thread: int) -> bool:
    """Whether a live thread is inside a long call of compiled code. It is False where the system can't tell.

    The caller keeps the GIL while it sleeps for a moment. A thread that makes only short calls stops to wait for it.
    """
    if not hasattr(time, "pthread_getcpuclockid"):
        return False
    sleep = partial(ctypes.PyDLL(None).usleep, _MOMENT_MICROSECONDS)
    read_clock = partial(time.clock_gettime_ns, time.pthread_getcpuclockid(thread))
    _, before, _, after = gil.with_waiters_asleep(sleep, read_clock, sleep, read_clock)
    return bool(after - before > _MOMENT_MICROSECONDS * 1000)
