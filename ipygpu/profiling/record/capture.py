"""Capturing a cell or a `with` block: choose the framework, hook its steps, record, and undo it all."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType

from ipygpu import frameworks, session
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding
from ipygpu.frameworks.base.profiler import Recorder, StepSource
from ipygpu.profiling import profilers
from ipygpu.profiling.record import cupti, detection, folders, hooks
from ipygpu.profiling.record.marks import CaptureMarks
from ipygpu.profiling.record.recording import Bounds, Recording
from ipygpu.profiling.record.whole_cell import Target, WholeCell
from ipygpu.profiling.result import OnProgress, Profile
from ipygpu.profiling.traces import cell, runs
from ipygpu.system import interrupts, memory


def _require_usable(framework: str) -> None:
    if frameworks.get(framework).profiler() is None:
        choices = ", ".join(profilers.backends())
        raise IpygpuError(f"ipygpu can't profile {frameworks.title(framework)}. Choose from {choices}.")
    if framework not in sys.modules and importlib.util.find_spec(framework) is None:
        raise IpygpuError(
            f"{framework} is not installed for {sys.executable}. %gpucheck can say whether another environment has it."
        )


def _watched_modules() -> list[str]:
    """The frameworks, whose import starts the capture, and the other modules that have something to hook."""
    return [module for name, profiler in profilers.every().items() for module in (name, *profiler.other_modules)]


def _keep_fuller(earlier: Recording | None, later: Recording) -> Recording:
    """Returns the one with more steps, and discards the other."""
    if earlier is None:
        return later
    kept, other = (earlier, later) if earlier.finished_steps > later.finished_steps else (later, earlier)
    other.discard()
    return kept


class Capture:
    marks: CaptureMarks
    _whole_cell: WholeCell

    def __init__(self, framework: str | None, bounds: Bounds, logdir: str | os.PathLike[str]) -> None:
        if framework is not None:
            _require_usable(framework)
        if session.current().capture:
            raise IpygpuError("A capture is already running in this process.")
        self._framework, self._bounds = framework, bounds
        self._logdir = Path(os.path.expanduser(logdir)).absolute()
        folders.prepare(self._logdir)
        self._failure: IpygpuError | None = None
        self._hooks = ExitStack()
        self._library_hooks = self._hooks.enter_context(ExitStack())
        self._cupti_fault: Finding | None = None
        self._restarting = threading.RLock()
        self._last_chance: Recording | None = None
        """A recording that is not to be followed by another."""
        self._earlier: Recording | None = None
        """The fullest recording that was cut short. The cell may have too few steps left to better it."""
        self._has_waited_for_steps = self._is_finishing = False
        self._cell: cell.Cell | None = None
        self.profile = Profile()

    # Starting

    def start(self, target: Target) -> None:
        """The profiler starts now or, if the code is yet to import its framework, as soon as it has."""
        self._framework = self._framework or detection.choose_framework(target.codes, target.namespace)
        self._whole_cell = WholeCell(target)
        self.marks = CaptureMarks(self._whole_cell, target.namespace, self._start_again)
        try:
            with self._whole_cell.paused():
                self._hooks.callback(hooks.ImportWatch(_watched_modules(), self._on_import).close)
                if self._framework in sys.modules:
                    self._hook_framework()
                    self._record()
        except BaseException:
            with self._hooks:
                self._whole_cell.sampler.stop()
                if self.marks.recording:
                    self.marks.recording.discard()
            raise
        session.current().capture = self

    def _on_import(self, module: str) -> None:
        framework = detection.framework_of(module)
        if self.marks.recorder:
            self._hook_libraries()
        elif self.marks.is_own_thread() and framework and self._framework in (None, framework):
            self._framework = framework
            recorder = self._hook_framework()
            # The lines after an import often configure the runtime, which is too late once a profiler has started.
            if starter := recorder.runtime_starter():
                self._hooks.callback(hooks.after_first_call(*starter, self.marks.is_own_thread, self._record_quietly))
            else:
                self._record_quietly()

    def _hook_framework(self) -> Recorder:
        self.marks.recorder = recorder = profilers.get(self._framework).recorder()
        self._hooks.callback(recorder.watch_optimizers(lambda: self.marks.next_step(StepSource.OPTIMIZER)))
        self._hook_libraries()
        return recorder

    def _hook_libraries(self) -> None:
        """One framework's loader may feed another's model, so each is hooked."""
        self._library_hooks.close()
        for profiler in profilers.every().values():
            self._library_hooks.callback(profiler.hook(self.marks, profilers.get(self._framework)))

    def _record(self) -> None:
        assert self._framework
        self._cupti_fault = cupti.find_fault(self._framework)
        if self._cupti_fault is None or cupti.may_start_without(self._framework, self._cupti_fault):
            self._start_recording()

    def _record_quietly(self) -> None:
        """From inside the user's own code, which an error of ours must not break."""
        try:
            with self._whole_cell.paused():
                self._record()
        except IpygpuError as error:
            self._failure = error

    def _start_recording(self) -> None:
        assert self._framework
        assert self.marks.recorder
        with interrupts.deferred():  # or the profiler would run on, with nothing to stop it
            recording = Recording(
                self._framework,
                self.marks.recorder,
                self._logdir,
                self._bounds,
                self._whole_cell,
                partial(self._start_again, is_between_steps=False),
            )
            self.marks.recording = recording
        if self._cupti_fault:
            recording.profiler_errors.append(self._cupti_fault.title)

    def _start_again(self, *, is_between_steps: bool = True) -> None:
        """After a false alarm about memory, or if the preparations used the capture up before the steps."""
        recording, recorder = self.marks.recording, self.marks.recorder
        if not (recorder and recording and recording.has_stopped) or recording is self._last_chance:
            return
        with self._restarting, suppress(IpygpuError):
            if recording is not self.marks.recording or self._is_finishing:
                return
            is_false_alarm = recording.next_tolerance > self._bounds.tolerance
            if is_between_steps and not is_false_alarm:
                self._last_chance = recording
                if recording.finished_steps > 1 or self._has_waited_for_steps:
                    return
                self._has_waited_for_steps = True
            with self._whole_cell.paused():
                recording.stop("end")  # it waits for a stop that another thread is making
                if not recorder.can_start_again(is_between_steps=is_between_steps):
                    self._last_chance = recording if is_between_steps else None
                    return
                self._bounds = replace(self._bounds, tolerance=recording.next_tolerance)
                self._start_recording()
                # With no false alarm, this recording has the cell's preparations. It stays on disk for TensorBoard.
                if is_false_alarm or self._earlier:
                    self._earlier = _keep_fuller(self._earlier, recording)

    # Ending

    def finish(self, *, failed: bool) -> None:
        """Stop and undo every hook, if that is not yet done. `read` then fills the profile."""
        session.current().capture = None
        with self._restarting:
            self._is_finishing = True
        marks, recording = self.marks, self.marks.recording
        marks.close()
        with self._hooks:
            try:
                if recording:
                    recording.stop("error" if failed else "end")
            finally:
                if self._cell is None:
                    with interrupts.deferred():
                        self._cell = self._whole_cell.finish(marks.inputs.loaders, marks.inputs.trained_on)
        if recording:
            earlier, self._earlier = self._earlier, None
            marks.recording = recording = _keep_fuller(earlier, recording)
        was_used = recording or self._cupti_fault  # the code may have imported it, and no more
        details = replace(self._cell.details, framework=self._framework if was_used else None, failed=failed)
        if recording:
            details = replace(details, captured_from=recording.began, captured_to=recording.ended)
        self._cell = replace(self._cell, details=details)

    def read(self, on_progress: OnProgress = None) -> None:
        if self._failure:
            raise self._failure
        recording = self.marks.recording
        folder = recording.folder if recording else folders.create(self._logdir)
        try:
            path = self._save(folder)
        except Exception as error:  # noqa: BLE001 - each profiler has its own
            raise folders.give_up(folder, error) from None
        try:
            self.profile._load(path, on_progress, self._why_no_gpu_events)
        except IpygpuError as error:
            if folders.is_disk_full(folder):
                raise folders.give_up(folder, error) from None
            raise
        memory.give_back()

    def _save(self, folder: Path) -> Path:
        assert self._cell
        recording, path = self.marks.recording, folder / cell.FILE
        if recording:
            if recording.failure:
                raise recording.failure
            assert recording.notes
            path = runs.find(folder).members[0].path
            recording.notes.save(path)
        self._cell.save(path)
        return path

    def _why_no_gpu_events(self, profiler_errors: Sequence[str]) -> Finding | None:
        return self._cupti_fault or cupti.why_no_gpu_events(self._framework, profiler_errors)


@contextmanager
def around_block(capture: Capture, caller: FrameType) -> Iterator[Profile]:
    capture.start(Target([caller.f_code], ChainMap(caller.f_locals, caller.f_globals), caller, lambda: [caller]))
    try:
        yield capture.profile
        capture.finish(failed=False)
    except BaseException:
        capture.finish(failed=True)
        with suppress(IpygpuError):  # the block's own error is the one that matters
            capture.read()
        raise
    capture.read()
