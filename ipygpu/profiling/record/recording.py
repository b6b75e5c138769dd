"""One run of a framework's profiler: its step marks, and the bounds that end it."""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import DRAIN_MARK, INPUT_MARK, AlreadyRunningError, EndStep, Recorder
from ipygpu.profiling import profilers
from ipygpu.profiling.record import folders
from ipygpu.profiling.record.cpu_usage import CpuUsage
from ipygpu.profiling.record.stderr import filter_stderr
from ipygpu.profiling.traces.notes import Ending, Notes
from ipygpu.system import cpus, interrupts

_MOST_ERRORS = 5


@dataclass(frozen=True)
class Bounds:
    """Both count from the end of the first step, which is warm-up. 0 is no bound."""

    steps: int
    seconds: float

    def __post_init__(self) -> None:
        if not (isinstance(self.steps, int) and self.steps >= 0):
            raise IpygpuError("The number of steps must be a whole number, or 0 for no limit.")
        if not (isinstance(self.seconds, int | float) and 0 <= self.seconds < math.inf):
            raise IpygpuError("The time in seconds must be a number, or 0 for no limit.")


class Recording:
    def __init__(self, framework: str, recorder: Recorder, logdir: Path, bounds: Bounds) -> None:
        self._framework, self._recorder, self._bounds = framework, recorder, bounds
        self._can_use_timer = profilers.get(framework).stops_from_any_thread
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._end_step: EndStep | None = None
        self._fetching = ExitStack()
        self._finished_steps = 0
        self._may_have_pending_work = False
        self.has_marks = False
        self.notes: Notes | None = None
        """Set once it has stopped."""
        self.profiler_errors: list[str] = []
        self.failure: Exception | None = None
        self.folder = folders.create(logdir)
        self._usage = CpuUsage()
        try:
            with filter_stderr(self.profiler_errors):
                recorder.start(self.folder)
        except Exception as error:
            with suppress(OSError):
                self.folder.rmdir()
            if isinstance(error, AlreadyRunningError):
                raise IpygpuError(f"A profiler is already running in this process. Stop it with {error}.") from None
            raise IpygpuError(f"The profiler could not start: {error}") from error
        self._counting_from = time.monotonic()
        self._set_timer(bounds.seconds)

    @property
    def has_stopped(self) -> bool:
        return self.notes is not None

    def begin_step(self, *, fetching: bool) -> None:
        with self._lock:
            self._close_step(is_finished=False)
            if self.has_stopped:
                return
            if not self.has_marks:
                self.has_marks = True
                self._set_timer(0)  # warm-up may take any time
            self._end_step = self._recorder.begin_step(self._finished_steps)
            if fetching:
                self._fetching.enter_context(self._recorder.annotate(INPUT_MARK))

    def batch_fetched(self) -> None:
        self._fetching.close()

    def end_step(self, *, is_finished: bool) -> None:
        with self._lock:
            counts = is_finished and self._end_step is not None and not self.has_stopped
            self._close_step(is_finished=is_finished)
            if counts:
                self._count_step()

    def wait_for_steps(self) -> None:
        """Where a run of steps ends, wait for its work, so that the steps can be timed by it."""
        with self._lock:
            if self._may_have_pending_work and not self.has_stopped:
                self._may_have_pending_work = False
                self._wait_for_pending_work(self._recorder.annotate)

    def _wait_for_pending_work(self, annotate: Callable[[str], AbstractContextManager[object]] = nullcontext) -> None:
        with suppress(Exception):  # a failed computation is for the user's own code to meet
            if wait := self._recorder.pending_work():
                with annotate(DRAIN_MARK):
                    wait()

    def _close_step(self, *, is_finished: bool) -> None:
        end, self._end_step = self._end_step, None
        self._fetching.close()
        if end:
            end(is_finished)

    def _count_step(self) -> None:
        self._finished_steps += 1
        self._may_have_pending_work = True
        elapsed, bounds = time.monotonic() - self._counting_from, self._bounds
        has_enough = 0 < bounds.steps < self._finished_steps
        if self._finished_steps == 1:
            self.wait_for_steps()
            self._usage, self._counting_from = CpuUsage(), time.monotonic()
            # The marks stop it between steps. The timer is for when they cease, so it allows for slow steps.
            self._set_timer(bounds.seconds and bounds.seconds + 2 * elapsed)
        elif has_enough or 0 < bounds.seconds <= elapsed:
            self.wait_for_steps()
            self.stop("steps" if has_enough else "seconds")

    def _set_timer(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if seconds and self._can_use_timer:
            self._timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._on_time)
            self._timer.name, self._timer.daemon = "ipygpu-capture", True
            self._timer.start()

    def _on_time(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self.stop("seconds")

    def stop(self, ended_by: Ending) -> None:
        """It raises no error, because it can be called from inside the user's training loop."""
        with self._lock:
            if self.has_stopped:
                return
            is_bounded = bool(self._timer or (self.has_marks and (self._bounds.steps or self._bounds.seconds)))
            self._set_timer(0)
            self.notes = Notes(self._framework, ended_by, is_bounded)
            try:
                try:
                    # Asked first: stopping PyTorch's profiler starts CUDA, and an interrupt may end the wait.
                    self.notes = replace(self.notes, used_gpu=self._recorder.uses_gpu())
                    self._wait_for_pending_work()
                    used, threads = CpuUsage().since(self._usage)
                    self.notes = replace(self.notes, cores=cpus.usable(), cores_used=used, threads=threads)
                finally:
                    with interrupts.deferred():
                        with filter_stderr(self.profiler_errors):
                            self._recorder.stop()
                        self.notes = replace(self.notes, profiler_errors=tuple(self.profiler_errors[:_MOST_ERRORS]))
            except Exception as error:  # noqa: BLE001 - reported when the cell ends
                self.failure = error

    def discard(self) -> None:
        self.stop("error")
        shutil.rmtree(self.folder, ignore_errors=True)
