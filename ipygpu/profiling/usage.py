"""How many cores and threads worked during a capture, by the operating system's count."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

from ipygpu.system import cgroups

_KEPT = 64


def cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit, _ = cgroups.limits(None)
    return min(allowed, limit.cpus) if limit else allowed


class Usage:
    """CPU seconds so far, of this process's threads and of its children, such as a DataLoader's workers."""

    def __init__(self) -> None:
        process = psutil.Process()
        self._seconds: dict[int, float] = {}
        times = os.times()
        self._total = times.children_user + times.children_system  # of those that have ended
        with suppress(psutil.Error):
            for child in process.children(recursive=True):
                with suppress(psutil.Error):
                    self._seconds[child.pid] = seconds = sum(child.cpu_times()[:2])
                    self._total += seconds
            self._seconds |= {it.id: it.user_time + it.system_time for it in process.threads()}
        self._total += time.process_time()
        self._when = time.monotonic()

    def since(self, earlier: Usage) -> tuple[float | None, tuple[float, ...]]:
        """(cores used, each thread's share of the time). Unknown where the system's ticks are too coarse."""
        elapsed = self._when - earlier._when
        if elapsed < 0.1:
            return None, ()
        shares = [
            min(1.0, (seconds - earlier._seconds.get(key, 0)) / elapsed) for key, seconds in self._seconds.items()
        ]
        busiest = sorted((round(share, 3) for share in shares if share > 0), reverse=True)[:_KEPT]
        return round(max(0, self._total - earlier._total) / elapsed, 3), tuple(busiest)
