"""How many cores and threads worked during a capture, by the operating system's count."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

_MOST_THREADS = 64
_SHORTEST_SECONDS = 0.1


class CpuUsage:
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
            self._seconds |= {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
        self._total += time.process_time()
        self._when = time.monotonic()

    def since(self, earlier: CpuUsage) -> tuple[float | None, tuple[float, ...]]:
        """(cores used, each thread's share of the time). Unknown where the system's ticks are too coarse."""
        elapsed = self._when - earlier._when
        if elapsed < _SHORTEST_SECONDS:
            return None, ()
        shares = [
            min(1.0, (seconds - earlier._seconds.get(key, 0)) / elapsed) for key, seconds in self._seconds.items()
        ]
        busiest = sorted((round(share, 3) for share in shares if share > 0), reverse=True)[:_MOST_THREADS]
        return round(max(0, self._total - earlier._total) / elapsed, 3), tuple(busiest)
