"""A thread that looks at the other threads' frames every few milliseconds."""

from __future__ import annotations

import threading
import time
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.record import stacks
from ipygpu.profiling.record.pace import Pace
from ipygpu.profiling.record.snapshot import FrameOffset, Snapshot
from ipygpu.profiling.record.stacks import Key, StackReader
from ipygpu.system import cpus


@dataclass
class Usage:
    """Nanoseconds, for one stack."""

    index: int
    sampled: int = 0
    in_bytecode: int = 0
    watched: int = 0
    """The part of `sampled` for which the system's scheduler was asked."""
    runnable: int = 0


class Track:
    """Rows of (start, end, stack). A run of equal samples is one row."""

    def __init__(self) -> None:
        self.rows = array("q")
        self._last_rows: dict[int, int] = {}

    def add(self, thread: int, start: int, end: int, stack: int) -> None:
        last = self._last_rows.get(thread)
        if last is not None and self.rows[last + 1] == start and self.rows[last + 2] == stack:
            self.rows[last + 1] = end
        else:
            self._last_rows[thread] = len(self.rows)
            self.rows.extend((start, end, stack))


class Sampler:
    """Samples the thread that made it, and every thread that is making a batch."""

    def __init__(self, reader: StackReader, read_own: Callable[[Iterable[FrameOffset]], Key]) -> None:
        self._reader, self._read_own = reader, read_own
        self._target, self._schedule = threading.get_ident(), cpus.Schedule()
        self._last_runnable: int | None = None
        self._is_stopping = False
        self.own, self.loading = Track(), Track()
        self.usages: dict[Key, Usage] = {}
        self.activity = Activity.PYTHON
        self._pace = Pace(since=time.perf_counter_ns())
        self.start = self._pace.start
        self._thread = threading.Thread(target=self._run, name="ipygpu-lines", daemon=True)
        self._thread.start()

    def refine(self) -> None:
        """Go back to the shortest interval."""
        self._pace.refine()

    def stop(self) -> int:
        """Returns when it stopped. The last sample lasts at least until then."""
        self._is_stopping, end = True, time.perf_counter_ns()
        self.refine()
        self._thread.join()
        if self.own.rows:
            self.own.rows[-2] = max(end, self.own.rows[-2])
        return end

    def usage(self, key: Key) -> Usage:
        return self.usages.get(key) or self.usages.setdefault(key, Usage(len(self.usages)))

    def _run(self) -> None:
        cpus.wake_on_time()
        try:
            while not self._is_stopping:
                self._add_all(self._pace.next_samples())
        finally:
            self._schedule.close()

    def _add_all(self, samples: Iterable[tuple[Snapshot, int, int]]) -> None:
        """A method of its own, so that no snapshot lives on through the next wait."""
        for sample in samples:
            self._add(*sample)

    def _add(self, snapshot: Snapshot, start: int, end: int) -> None:
        if self._is_stopping or self._target not in snapshot.tops:
            return
        key = self._read_own(snapshot.stack(self._target))
        usage = self._count(key, end - start, in_bytecode=stacks.runs_bytecode(snapshot, self._target))
        self.own.add(self._target, start, end, usage.index)
        for thread in snapshot.tops:
            if thread != self._target and (loading := self._reader.read_loading(snapshot.stack(thread))):
                index = self._count(loading, end - start, in_bytecode=stacks.runs_bytecode(snapshot, thread)).index
                self.loading.add(thread, start, end, index)

        self.activity = key[0]
        runnable = self._schedule.runnable_ns() if self.activity in (Activity.PYTHON, Activity.INPUT) else None
        if runnable is not None and self._last_runnable is not None:
            usage.watched += end - start
            usage.runnable += runnable - self._last_runnable
        self._last_runnable = runnable

    def _count(self, key: Key, length: int, *, in_bytecode: bool) -> Usage:
        usage = self.usage(key)
        usage.sampled += length
        usage.in_bytecode += length if in_bytecode else 0
        return usage
