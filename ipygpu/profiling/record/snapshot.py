"""Where every other thread is, at one instant. Their frames move on whenever they get the GIL, so this keeps it."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import compress, starmap
from operator import attrgetter, itemgetter, methodcaller
from types import FrameType
from typing import Any

from ipygpu.system import gil

FrameOffset = tuple[FrameType, int]
"""A frame, and the offset of its instruction. Python is slow to turn that into a line."""


class Snapshot:
    """Don't keep one, because its frames hold the user's tensors."""

    def __init__(self, *before: Callable[[], Any], after: Iterable[Callable[[], Any]] = ()) -> None:
        """It is taken straight between these calls, which must suit `gil.chain`."""
        self.tops: dict[int, FrameType] = {}
        """Each thread's innermost frame."""
        self._states: dict[FrameType, tuple[FrameType | None, int]] = {}
        frames: list[FrameType] = []
        callers = filter(None, map(attrgetter("f_back"), frames))
        states = zip(frames, map(attrgetter("f_back", "f_lasti"), frames), strict=True)
        was_collecting: list[bool] = []
        take = gil.chain(
            gil.chain(*before),
            time.perf_counter_ns,
            partial(was_collecting.extend, starmap(gc.isenabled, [()])),
            gc.disable,  # Python 3.11 deadlocks if a collection starts inside `_current_frames`
            partial(list, map(self.tops.update, starmap(sys._current_frames, [()]))),
            partial(self.tops.pop, threading.get_ident()),
            partial(frames.extend, self.tops.values()),
            partial(frames.extend, callers),  # the list grows while it is read, so this reaches the outermost frames
            partial(self._states.update, states),
            partial(list, map(methodcaller("__call__"), compress([gc.enable], was_collecting))),
            gil.chain(*after),
        )
        self.time: int
        results_before, self.time, results_after = itemgetter(0, 1, -1)(take())  # the others hold this very frame
        self.results: list[Any] = results_before + results_after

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
