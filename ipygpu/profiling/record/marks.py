"""What the frameworks' hooks and `ipygpu.steps` report to a running capture."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from ipygpu.frameworks.base.loaders import Loader
from ipygpu.frameworks.base.profiler import INPUT_MARK, Activity, Recorder, StepSource
from ipygpu.profiling.record.inputs import Inputs
from ipygpu.profiling.record.recording import Recording, wait_for_pending_work
from ipygpu.profiling.record.step_times import StepTimes
from ipygpu.profiling.record.whole_cell import WholeCell

T = TypeVar("T")
_END: Any = object()
_SECONDS_BETWEEN_WAITS = 0.25


def _next_batch(batches: Iterator[T]) -> T:
    """The sampler knows this frame: the user's code beneath it is making a batch."""
    __tracebackhide__ = True
    return next(batches, _END)


class CaptureMarks:
    """Passes each mark to the whole cell's measures and, while it runs, to the framework's profiler."""

    def __init__(self, cell: WholeCell, namespace: Mapping[str, object], before_step: Callable[[], None]) -> None:
        self._cell, self._before_step = cell, before_step
        self._owner = os.getpid(), threading.get_ident()
        self._source = StepSource.TOKEN
        self._last_wait = 0.0
        self.inputs = Inputs(namespace)
        self.recorder: Recorder | None = None
        self.recording: Recording | None = None
        self._is_open = True

    def close(self) -> None:
        """A loop's generator may outlive the capture, and go on marking."""
        self._is_open = False
        self.inputs.close()

    def is_own_thread(self) -> bool:
        """Annotations belong to a thread, and a forked worker has a copy of all this."""
        return self._is_open and self._owner == (os.getpid(), threading.get_ident())

    def _accepts(self, source: StepSource) -> bool:
        return source >= self._source and self.is_own_thread()

    def begin_step(self, source: StepSource, *, fetching: bool = False) -> None:
        if self._accepts(source):
            self._begin_step(source, fetching=fetching)

    def _begin_step(self, source: StepSource, *, fetching: bool) -> None:
        if source > self._source:  # steps of two kinds can't be averaged
            self._source, self._cell.steps = source, StepTimes()
        self._before_step()
        if self.recording:
            self.recording.begin_step(fetching=fetching)
        self._cell.steps.begin()
        self._cell.activity = Activity.INPUT if fetching else None

    def batch_fetched(self) -> None:
        if self.is_own_thread():
            self._cell.activity = None
            if self.recording:
                self.recording.batch_fetched()

    def waiting_for_input(self) -> AbstractContextManager[object]:
        is_recording = self.recording and not self.recording.has_stopped and self.is_own_thread()
        return self.recorder.annotate(INPUT_MARK) if self.recorder and is_recording else nullcontext()

    def end_step(self, source: StepSource) -> None:
        if self._accepts(source):
            self._end_step(source)

    def _end_step(self, source: StepSource) -> None:
        is_finished = source == self._source
        self.inputs.count_step()
        self._cell.steps.end(is_finished=is_finished)
        if self.recording:
            self.recording.end_step(is_finished=is_finished)

    def end_loop(self, source: StepSource) -> None:
        if not self._accepts(source):
            return
        self._cell.activity = None
        had_steps = self._cell.steps.end_epoch()
        if self.recording:
            self.recording.end_step(is_finished=False)
        if self.recording and not self.recording.has_stopped:
            self.recording.wait_for_steps()
        elif self.recorder and had_steps and time.monotonic() - self._last_wait > _SECONDS_BETWEEN_WAITS:
            wait_for_pending_work(self.recorder, self._cell)
            self._last_wait = time.monotonic()  # waiting after each of many short loops would slow them

    def next_step(self, source: StepSource = StepSource.USER) -> None:
        if self._accepts(source):
            self._end_step(source)
            self._begin_step(source, fetching=False)

    def steps_over(self, batches: Iterable[T]) -> Iterator[T]:
        if loader := self.describe(batches):
            loader.batches_per_step = 1
        self.trains_on(loader)
        try:
            self.begin_step(StepSource.USER, fetching=True)
            iterator = iter(batches)
            while (batch := _next_batch(iterator)) is not _END:
                self.batch_fetched()
                yield batch
                self.end_step(StepSource.USER)
                self.begin_step(StepSource.USER, fetching=True)
        finally:
            self.end_loop(StepSource.USER)

    def describe(self, batches: object) -> Loader | None:
        return self.inputs.describe(batches, self)

    def trains_on(self, loader: Loader | None) -> None:
        self.inputs.trains_on(loader)

    def name_of(self, value: object) -> str | None:
        return self.inputs.name_of(value)

    def worker_start(self, then: Callable[[int], None] | None) -> Callable[[int], None]:
        return self._cell.worker_start(then)

    def compiling(self, function: str, shapes: str) -> None:
        self._cell.compiling(function, shapes)
