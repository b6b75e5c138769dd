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
from types import FrameType

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import (
    CLOCK_MARK,
    DRAIN_MARK,
    INPUT_MARK,
    Activity,
    AlreadyRunningError,
    EndStep,
    Recorder,
)
from ipygpu.profiling import DEFAULT_MEMORY, profilers
from ipygpu.profiling.record import folders, stacks
from ipygpu.profiling.record.cpu_usage import CpuUsage
from ipygpu.profiling.record.growth import NewBuffer
from ipygpu.profiling.record.stderr import filter_stderr
from ipygpu.profiling.record.watchdog import Watchdog
from ipygpu.profiling.record.whole_cell import WholeCell
from ipygpu.profiling.traces.notes import Ending, Notes
from ipygpu.system import cpus, interrupts, memory

_MOST_ERRORS = 5
_FALSE_ALARM = 3
_MOST_TOLERANCE = 8
_CLOCK_MARKS = 3  # the first is slow to write


@dataclass(frozen=True)
class Bounds:
    """The steps and the seconds count from the end of the first step, which is warm-up. 0 is no bound."""

    steps: int
    seconds: float
    megabytes: float | None = None
    tolerance: float = 1.0
    """By how much the profiler's memory was overestimated in this cell's last try."""

    def __post_init__(self) -> None:
        if not (isinstance(self.steps, int) and self.steps >= 0):
            raise IpygpuError("The number of steps must be a whole number, or 0 for no limit.")
        if not _is_amount(self.seconds):
            raise IpygpuError("The time in seconds must be a number, or 0 for no limit.")
        if not (self.megabytes is None or _is_amount(self.megabytes)):
            raise IpygpuError("The memory in megabytes must be a number, or 0 for no limit.")

    def most_bytes(self) -> float | None:
        if self.megabytes is not None:
            return self.megabytes * 1e6 or None
        # Whoever lifts the limit on time wants a long capture, and still wants the kernel to live.
        return min(DEFAULT_MEMORY * 1e6 if self.seconds else math.inf, memory.available() / 2)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


class Recording:
    def __init__(
        self,
        framework: str,
        recorder: Recorder,
        logdir: Path,
        bounds: Bounds,
        cell: WholeCell,
        on_false_alarm: Callable[[], None],
    ) -> None:
        self._on_false_alarm = on_false_alarm
        self._framework, self._recorder, self._bounds, self._cell = framework, recorder, bounds, cell
        self._lock = threading.RLock()
        self._end_step: EndStep | None = None
        self._fetching = ExitStack()
        self._may_have_pending_work = False
        self._has_marks = False
        self.finished_steps = 0
        self.notes: Notes | None = None
        """Set once it has stopped."""
        self.profiler_errors: list[str] = []
        self.failure: Exception | None = None
        self.folder = folders.create(logdir)
        self._usage = CpuUsage()
        self._start_profiler()
        self.began = self.ended = time.perf_counter_ns()
        self._counting_from = time.monotonic()

        profiler, most_bytes = profilers.get(framework), bounds.most_bytes()
        self._profiler, self._most_bytes = profiler, most_bytes
        self.next_tolerance = bounds.tolerance
        """Higher than before, once the bound on memory has proved to be a false alarm."""
        can_stop_in = None if profiler.stops_from_any_thread else self._can_stop_in
        self._buffer = NewBuffer()
        self._watchdog = Watchdog(self._at_bound, self._records_little, can_stop_in, bounds.tolerance)
        self._set_memory_bound()
        self._set_deadline(bounds.seconds)
        self._watchdog.start()

    def _start_profiler(self) -> None:
        try:
            with filter_stderr(self.profiler_errors):
                self._recorder.start(self.folder)
        except Exception as error:
            with suppress(OSError):
                self.folder.rmdir()
            if isinstance(error, AlreadyRunningError):
                raise IpygpuError(f"A profiler is already running in this process. Stop it with {error}.") from None
            raise IpygpuError(f"The profiler could not start: {error}") from error
        for _ in range(_CLOCK_MARKS):
            with self._recorder.annotate(f"{CLOCK_MARK}{time.perf_counter_ns()}"):
                pass

    @property
    def has_stopped(self) -> bool:
        return self.notes is not None

    def begin_step(self, *, fetching: bool) -> None:
        if self.has_stopped and self._end_step is None:  # without the lock, which a stop on another thread holds
            return
        with self._lock:
            self._close_step(is_finished=False)
            if self.has_stopped:
                return
            if not self._has_marks:
                self._has_marks = True
                self._set_deadline(0)  # warm-up may take any time
            self._end_step = self._recorder.begin_step(self.finished_steps)
            if fetching:
                self._fetching.enter_context(self._recorder.annotate(INPUT_MARK))

    def batch_fetched(self) -> None:
        self._fetching.close()

    def end_step(self, *, is_finished: bool) -> None:
        if self._end_step is None:
            return
        with self._lock:
            self._close_step(is_finished=is_finished)
            if is_finished and not self.has_stopped:
                self._count_step()

    def wait_for_steps(self) -> None:
        """Where a run of steps ends, wait for its work, so that the steps can be timed by it."""
        with self._lock:
            if self._may_have_pending_work and not self.has_stopped:
                self._may_have_pending_work = False
                wait_for_pending_work(self._recorder, self._cell, self._recorder.annotate)

    def _close_step(self, *, is_finished: bool) -> None:
        end, self._end_step = self._end_step, None
        self._fetching.close()
        if end:
            end(is_finished)

    def _count_step(self) -> None:
        self.finished_steps += 1
        self._may_have_pending_work = True
        elapsed, bounds = time.monotonic() - self._counting_from, self._bounds
        has_enough = 0 < bounds.steps < self.finished_steps
        if self.finished_steps == 1:
            self.wait_for_steps()
            with self._cell.paused():
                self._usage, self._counting_from = CpuUsage(), time.monotonic()
            # The marks stop it between steps. The deadline is for when they cease, so it allows for slow steps.
            self._set_deadline(bounds.seconds and bounds.seconds + 2 * elapsed)
            self._set_memory_bound()
        elif has_enough or 0 < bounds.seconds <= elapsed:
            self.wait_for_steps()
            self.stop("steps" if has_enough else "seconds")
        elif reason := self._watchdog.reason:
            self.wait_for_steps()
            self._at_bound(reason)

    def _set_memory_bound(self) -> None:
        if self._most_bytes is not None:
            share = 1 if self.finished_steps else 0.5  # the other half is for the steady steps
            self._watchdog.most_bytes = share * self._most_bytes / self._profiler.memory_to_write

    def _set_deadline(self, seconds: float) -> None:
        self._watchdog.deadline = time.monotonic() + seconds if seconds else None

    def _records_little(self) -> bool:
        is_compiling, thread = self._cell.sampler.activity >= Activity.COMPILE, self._cell.thread
        if not self._profiler.runs_one_op_at_a_time:
            return is_compiling
        was_filling = self._buffer.was_filling(self._watchdog.position)
        return was_filling or is_compiling or cpus.works_without_the_gil(thread)

    def _can_stop_in(self, frame: FrameType) -> bool:
        is_marking = any(caller.f_globals is globals() for caller in stacks.outwards(frame))
        return not is_marking and self._recorder.can_stop_in(frame)

    def _at_bound(self, reason: Ending) -> None:
        with self._lock:
            if not self.has_stopped:
                estimate = self._watchdog.growth.held * self._profiler.memory_to_write
                self.stop(reason)
                if reason == "memory" and not self.failure:
                    self._note_false_alarm(estimate)
        if self.next_tolerance > self._bounds.tolerance:
            self._on_false_alarm()

    def _note_false_alarm(self, estimate: float) -> None:
        """The file shows what the profiler really held. If that is little, the growth was the user's."""
        with suppress(OSError):
            written = sum(file.stat().st_size for file in self.folder.rglob("*"))
            overestimate = estimate / max(1, written * self._profiler.memory_for_file)
            if self._most_bytes and overestimate > _FALSE_ALARM:
                most = min(_MOST_TOLERANCE, memory.available() / 2 / self._most_bytes)
                tolerance = self._bounds.tolerance
                self.next_tolerance = max(tolerance, min(tolerance * overestimate / 2, most))

    def stop(self, ended_by: Ending) -> None:
        """It raises no error, because it can be called from inside the user's training loop."""
        with self._lock:
            if self.has_stopped:
                return
            bounds, watchdog = self._bounds, self._watchdog
            is_bounded = bool((self._has_marks and bounds.steps) or (bounds.seconds and watchdog.can_stop))
            watchdog.close()
            self.notes = Notes(self._framework, ended_by, is_bounded)
            try:
                try:
                    # Asked first: stopping PyTorch's profiler starts CUDA, and an interrupt may end the wait.
                    self.notes = replace(self.notes, used_gpu=self._recorder.uses_gpu())
                    if threading.get_ident() == self._cell.thread:
                        self._close_step(is_finished=False)
                        wait_for_pending_work(self._recorder, self._cell)
                finally:
                    self.ended = time.perf_counter_ns()
                    with self._cell.paused(), interrupts.deferred():
                        self._stop_profiler(self.notes)
            except Exception as error:  # noqa: BLE001 - reported when the cell ends
                self.failure = error

    def _stop_profiler(self, notes: Notes) -> None:
        try:
            used, threads = CpuUsage().since(self._usage)
            notes = replace(notes, cores=cpus.usable(), cores_used=used, threads=threads)
        finally:
            with filter_stderr(self.profiler_errors):
                self._recorder.stop()
            self.notes = replace(notes, profiler_errors=tuple(self.profiler_errors[:_MOST_ERRORS]))
            memory.give_back()

    def discard(self) -> None:
        self.stop("error")
        shutil.rmtree(self.folder, ignore_errors=True)


def wait_for_pending_work(
    recorder: Recorder, cell: WholeCell, annotate: Callable[[str], AbstractContextManager[object]] = nullcontext
) -> None:
    with suppress(Exception):  # a failed computation is for the user's own code to meet
        if wait := recorder.pending_work():
            start = time.perf_counter_ns()
            with annotate(DRAIN_MARK), cell.doing(Activity.WAIT):
                wait()
            cell.steps.lengthen_last(start, time.perf_counter_ns())
