"""Where every other thread is, at one instant. Their frames move on whenever they get the GIL, so this keeps it."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from operator import attrgetter
from types import FrameType
from typing import Any

from ipygpu.system import gil

_MAY_DEADLOCK = (3, 11) <= sys.version_info < (3, 11, 9)  # if a collection starts inside `_current_frames`

FrameOffset = tuple[FrameType, int]
"""A frame, and the offset of its instruction. Python is slow to turn that into a line."""


class Snapshot:
    """Don't keep one, because its frames hold the user's tensors."""

    def __init__(self, *before: Callable[[], Any]) -> None:
        """It is taken straight after these calls, which must suit `gil.chain`."""
        self.tops: dict[int, FrameType] = {}
        """Each thread's innermost frame."""
        self._states: dict[FrameType, tuple[FrameType | None, int]] = {}
        frames: list[FrameType] = []
        callers = filter(None, map(attrgetter("f_back"), frames))
        states = zip(frames, map(attrgetter("f_back", "f_lasti"), frames), strict=True)
        take = gil.chain(
            gil.chain(*before),
            time.perf_counter_ns,
            gc.isenabled,
            gc.disable if _MAY_DEADLOCK else gc.isenabled,
            partial(list, map(self.tops.update, starmap(sys._current_frames, [()]))),
            partial(self.tops.pop, threading.get_ident()),
            partial(frames.extend, self.tops.values()),
            partial(frames.extend, callers),  # the list grows while it is read, so this reaches the outermost frames
            partial(self._states.update, states),
        )
        self.results: list[Any]
        self.time: int
        self.results, self.time, was_collecting = take()[:3]
        if _MAY_DEADLOCK and was_collecting:
            gc.enable()

    def stack(self, thread: int) -> Iterator[FrameOffset]:
        """From the innermost frame outwards."""
        frame = self.tops.get(thread)
        while frame is not None:
            caller, offset = self._states[frame]
            yield frame, offset
            frame = caller

    def instruction(self, thread: int) -> int:
        """The offset in the code of the thread's innermost frame."""
        return max(0, self._states[self.tops[thread]][1])

    def position(self, thread: int) -> tuple[int, int] | None:
        """It changes when the thread moves on, and it holds no frame."""
        return (id(self.tops[thread].f_code), self.instruction(thread)) if thread in self.tops else None
