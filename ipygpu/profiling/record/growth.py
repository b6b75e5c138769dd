"""An estimate of the memory that a running profiler holds. None of the profilers says.

A profiler only grows, and does so steadily. Tensors come in jumps, and most of them go again.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import psutil

from ipygpu.system import memory

_FASTEST_GROWTH = 200e6
"""Bytes for each second of CPU time, which load does not stretch. Profilers were seen to take up to 120 MB."""
_GROWTH_IN_LONG_CALLS = 2e6
_ONE_STEP = 1.1 * 2**21
"""Steady growth can come a huge page at a time."""
_LEAST_BUFFER = 16e6
_BYTES_IN_A_BLOCK = 80
_WINDOWS = (1, 10, 50)
"""In readings. Where tensors come and go all the time, the profiler shows only in the lowest reading of a window."""


class _Account:
    """Splits each change in size, from one window of readings to the next, between the profiler and the user."""

    def __init__(self, size: int, length: int) -> None:
        self._size, self._length, self._since = size, length, time.process_time()
        self._sizes: list[int] = []
        self._allowance = self._users = self.held = 0.0

    def note(self, size: int, allowed: float) -> None:
        """`allowed` is the most that the profiler can have taken since the last reading."""
        self._sizes.append(size)
        self._allowance += allowed
        if len(self._sizes) < self._length:
            return
        change, now = min(self._sizes) - self._size, time.process_time()
        is_steady = change <= max(_ONE_STEP, _FASTEST_GROWTH * (now - self._since))
        has_trough = self._length == 1 or self._sizes != sorted(self._sizes)
        taken = min(change, self._allowance) if change > 0 and is_steady and has_trough else 0
        self._users += change - taken
        self.held = max(0, self.held + taken + min(0, self._users))  # what comes back was never the profiler's
        self._users, self._allowance = max(0, self._users), min(_ONE_STEP, self._allowance - taken)
        self._size, self._sizes, self._since = min(self._sizes), [], now


class NewBuffer:
    """A large tensor is reserved at once, but its pages can arrive as slowly as a profiler's."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._reserved, self._resident = memory.reserved(self._process), memory.private(self._process)
        self._position: object = None
        self._unfilled = 0

    def was_filling(self, find_position: Callable[[], object]) -> bool:
        """Since the last call. Some buffers are never filled, so one counts only until the code shows any progress."""
        reserved, resident = memory.reserved(self._process), memory.private(self._process)
        jump, growth = reserved - self._reserved, max(0, resident - self._resident)
        self._reserved, self._resident = reserved, resident
        if jump >= _LEAST_BUFFER:
            self._position, self._unfilled = None, jump - growth
            return True
        if self._unfilled <= 0:
            return False
        position = find_position()
        has_moved = jump != 0 or self._position not in (None, position)
        self._position, self._unfilled = position, 0 if has_moved else self._unfilled - growth
        return True


class Growth:
    def __init__(self, tolerance: float) -> None:
        """`tolerance` is by how much this cell's growth has already been overestimated."""
        memory.give_back()  # or the profiler would use freed memory, unseen
        self._process, self._when = psutil.Process(), time.process_time()
        self._resident, self._blocks = memory.private(self._process), sys.getallocatedblocks()
        self._tolerance, self._in_objects = tolerance, 0
        self._unbroken, self._has_paused = 0, False
        self._accounts = [_Account(self._resident, length) for length in _WINDOWS]

    @property
    def held(self) -> float:
        """Growth with no break is how many small operations look, so it is never discounted."""
        held = max(account.held for account in self._accounts)
        return max(min(self._unbroken, held), held / self._tolerance)

    def update(self, *, records_little: bool) -> None:
        """`records_little` says that the code is importing, compiling or inside one long operation."""
        resident, now = memory.private(self._process), time.process_time()
        if change := resident - self._resident:  # counting Python's objects is slow in a large heap
            blocks = sys.getallocatedblocks()
            in_objects = _BYTES_IN_A_BLOCK * (blocks - self._blocks)
            in_objects = max(min(0, change), min(max(0, change), in_objects))
            self._resident, self._blocks, self._in_objects = resident, blocks, self._in_objects + in_objects
            change -= in_objects
        is_steady = 0 <= change <= max(_ONE_STEP, _FASTEST_GROWTH * (now - self._when))
        if is_steady and not records_little:
            self._unbroken, self._has_paused = self._unbroken + change, False
        else:
            self._unbroken, self._has_paused = 0 if self._has_paused else self._unbroken, True
        allowed = (_GROWTH_IN_LONG_CALLS if records_little else _FASTEST_GROWTH) * (now - self._when)
        self._when = now
        for account in self._accounts:
            account.note(resident - self._in_objects, allowed)  # a profiler makes no Python objects
