"""Where every other thread is, at one instant. Their frames move on whenever they get the GIL, so this keeps it."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from operator import attrgetter, sub
from types import FrameType

from ipygpu.system import gil

FrameOffset = tuple[FrameType, int]
"""A frame, and the offset of its instruction. Python is slow to turn that into a line."""


class Snapshot:
    """Don't keep one, because its frames hold the user's tensors."""

    def __init__(self) -> None:
        """It is empty until `take` is called, which suits `gil.chain`."""
        self.tops: dict[int, FrameType] = {}
        """Each thread's innermost frame."""
        self._states: dict[FrameType, tuple[FrameType | None, int]] = {}
        self._times: list[int] = []
        frames: list[FrameType] = []
        callers = filter(None, map(attrgetter("f_back"), frames))
        states = zip(frames, map(attrgetter("f_back", "f_lasti"), frames), strict=True)
        was_collecting: list[bool] = []
        self.take = gil.chain(
            partial(self._times.extend, starmap(time.perf_counter_ns, [()])),
            partial(was_collecting.extend, starmap(gc.isenabled, [()])),
            gc.disable,  # Python 3.11 deadlocks if a collection starts inside `_current_frames`
            partial(list, map(self.tops.update, starmap(sys._current_frames, [()]))),
            partial(self.tops.__delitem__, threading.get_ident()),
            partial(frames.extend, self.tops.values()),
            partial(frames.extend, callers),  # the list grows while it is read, so this reaches the outermost frames
            partial(self._states.update, states),
            gil.only_if(was_collecting, gc.enable),
        )

    @classmethod
    def now(cls) -> Snapshot:
        snapshot = cls()
        snapshot.take()
        return snapshot

    @property
    def is_taken(self) -> bool:
        return bool(self._times)

    @property
    def time(self) -> int:
        return self._times[0]

    def if_older_than(self, nanoseconds: int, call: Callable[[], object]) -> Callable[[], object]:
        """A step for `gil.chain`, which makes the call if this snapshot is that old by then."""
        ages = map(sub, starmap(time.perf_counter_ns, [()]), self._times)
        return gil.only_if(map(nanoseconds.__lt__, ages), call)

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
