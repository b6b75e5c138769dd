"""How soon a thread that runs Python hands the GIL to the sampler.

Python waits 5 ms by default. In that time the thread reaches an operation that releases the GIL anyway, so the
operations would get the samples of the Python between them.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial

from ipygpu.profiling.record.snapshot import Snapshot
from ipygpu.system import cpus

_PROMPT_SECONDS = 0.00001
_PROMPT_SECONDS_ON_ONE_CORE = 0.0002
_CONTENDED_SHARE = 0.3
_LONG_CALL_SECONDS = 0.03
_LONG_CALLS_SHARE = 0.1

_to_restore: list[float] = []
"""The usual interval, while it is shortened."""


class SwitchInterval:
    """Shortens Python's switch interval between samples, except where that would change how the program runs.

    That is so while several threads compete for the GIL. It is also so while long calls hold the GIL, because a
    thread that waits for it wakes once in each interval.
    """

    def __init__(self) -> None:
        self._prompt = _PROMPT_SECONDS if cpus.usable() >= 2 else _PROMPT_SECONDS_ON_ONE_CORE
        if os.name == "nt":  # it would spin in a shorter wait
            self._prompt = 0.001
        self._positions: dict[int, tuple[int, int] | None] = {}
        self._contention = self._in_long_calls = 0.0
        self._start = time.perf_counter()
        self._may_shorten = True

    def snapshot_after(self, wait: Callable[[], object]) -> Snapshot:
        """The usual interval is back as the wait ends, or the sampler would lose the GIL many times in each sample."""
        usual = sys.getswitchinterval()
        ours = min(usual, self._prompt) if self._may_shorten else usual
        _to_restore.append(usual)
        read = sys.getswitchinterval
        snapshot = Snapshot(read, _setter(ours), read, wait, read, _setter(usual))
        _to_restore.clear()
        at_first, _, before_wait, _, after_wait, _ = snapshot.results
        users = at_first if after_wait == before_wait else after_wait
        if users != usual:  # the user's code has set it meanwhile
            _setter(users)()
        return snapshot

    def adapt(self, snapshot: Snapshot, lateness: float) -> None:
        """`lateness` is the time for which the sampler had to wait for this snapshot."""
        positions = {thread: snapshot.position(thread) for thread in snapshot.tops}
        moved = sum(position != self._positions.get(thread) for thread, position in positions.items())
        self._positions = positions
        self._contention += 0.1 * ((moved > 1) - self._contention)
        self._in_long_calls += lateness if lateness > _LONG_CALL_SECONDS else 0
        has_long_calls = self._in_long_calls > _LONG_CALLS_SHARE * (time.perf_counter() - self._start)
        self._may_shorten = self._contention <= _CONTENDED_SHARE and not has_long_calls


def _setter(seconds: float) -> Callable[[], None]:
    return partial(sys.setswitchinterval, seconds + 1e-9)  # it is rounded down to microseconds


def _restore_in_child() -> None:
    if _to_restore:
        _setter(_to_restore.pop())()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_child)
