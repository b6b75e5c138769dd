"""How soon a thread that runs Python hands the GIL to the sampler.

Python waits 5 ms by default. In that time the thread reaches an operation that releases the GIL anyway, so the
operations would get the samples of the Python between them.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from ipygpu.profiling.record.snapshot import Snapshot
from ipygpu.system import cpus, gil

_PROMPT_SECONDS = 0.00001
_PROMPT_SECONDS_ON_ONE_CORE = 0.00003, 0.0002
_WAKES_IN_A_SAMPLE = 10
_SAMPLE_SECONDS = 0.0005
_LOST_NANOSECONDS = 2_000_000
_CONTENDED_SHARE = 0.3
_LONG_CALL_SECONDS = 0.03
_LONG_CALLS_SECONDS, _LONG_CALLS_SHARE = 0.5, 0.1
"""Both are allowed, so that an early import or garbage collection does not spoil the samples after it."""

_RELEASE_THE_GIL: Callable[[], object] = partial(os.access, "", os.F_OK)

_to_restore: list[float] = []
"""The usual interval, while it is shortened."""


class SwitchInterval:
    """Shortens Python's switch interval between samples, except where that would change how the program runs.

    That is so while several threads compete for the GIL. It is also so while long calls hold the GIL, because a
    thread that waits for it wakes once in each interval.
    """

    def __init__(self) -> None:
        self._has_one_core = cpus.usable() < 2
        self._positions: dict[int, tuple[int, int] | None] = {}
        self._contention = self._lateness = self._in_long_calls = 0.0
        self._start, self._cpu_time = time.perf_counter(), time.process_time()
        self._may_shorten = True
        self._spare: Snapshot | None = None  # seldom taken, so it is not built anew for each sample

    @property
    def _prompt(self) -> float:
        if os.name == "nt":  # it would spin in a shorter wait
            return 0.001
        if self._has_one_core:  # each time that the waiting sampler wakes, it takes the core from the cell
            least, most = _PROMPT_SECONDS_ON_ONE_CORE
            return min(most, max(least, self._lateness / _WAKES_IN_A_SAMPLE))
        return _PROMPT_SECONDS

    def snapshots_after(self, wait: Callable[[], object]) -> list[Snapshot]:
        """The usual interval is back as the wait ends, or the sampler would lose the GIL many times in each sample.

        A thread that has just read the short interval would still take it. The sampler's own wait would then start
        anew at each short release, until a longer operation got all the missed samples. So the sampler releases the
        GIL once more, for an instant, which makes that thread read the interval again.

        If a long call takes the GIL in that instant, there is a second snapshot, from the moment at which it ends.
        """
        usual = sys.getswitchinterval()
        ours = min(usual, self._prompt) if self._may_shorten else usual
        _to_restore.append(usual)
        waits = [wait, _RELEASE_THE_GIL] if ours < _SAMPLE_SECONDS else [wait]
        read = sys.getswitchinterval
        first, *second = (gil.chain(read, _setter(ours), read, call, read, _setter(usual)) for call in waits)
        snapshot, spare = Snapshot(), self._spare or Snapshot()
        if_late = snapshot.if_older_than(_LOST_NANOSECONDS, spare.take)
        readings, _, *later_readings, _ = gil.chain(first, snapshot.take, *second, if_late)()
        _to_restore.clear()
        for at_first, _, before_wait, _, after_wait, _ in (readings, *later_readings):
            users = at_first if after_wait == before_wait else after_wait
            if users != usual:  # the user's code has set it meanwhile
                _setter(users)()
        self._spare = None if spare.is_taken else spare
        return [snapshot, spare] if spare.is_taken else [snapshot]

    def adapt(self, snapshot: Snapshot, lateness: float) -> None:
        """`lateness` is the time for which the sampler had to wait for this snapshot."""
        ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("ipygpu-")}  # they only poll
        positions = {thread: snapshot.position(thread) for thread in snapshot.tops.keys() - ours}
        moved = sum(position != self._positions.get(thread) for thread, position in positions.items())
        self._positions = positions
        self._contention += 0.1 * ((moved > 1) - self._contention)
        self._lateness += 0.1 * (lateness - self._lateness)
        before, self._cpu_time = self._cpu_time, time.process_time()
        # A sample is also late on a busy machine, and when many short calls keep a patient sampler out.
        if self._may_shorten and min(lateness, self._cpu_time - before) > _LONG_CALL_SECONDS:
            self._in_long_calls += lateness
        allowed = _LONG_CALLS_SECONDS + _LONG_CALLS_SHARE * (time.perf_counter() - self._start)
        has_long_calls = self._in_long_calls > allowed
        self._may_shorten = self._contention <= _CONTENDED_SHARE and not has_long_calls


def _setter(seconds: float) -> Callable[[], None]:
    return partial(sys.setswitchinterval, seconds + gil.ROUNDING)


def _restore_in_child() -> None:
    if _to_restore:
        _setter(_to_restore.pop())()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_child)
