"""Capturing a cell or a `with` block: choose the framework, hook its steps, record, and undo it all."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import TypeVar

from ipygpu import frameworks, session
from ipygpu.display import words
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding
from ipygpu.frameworks.base.profiler import INPUT_MARK, Recorder, StepSource
from ipygpu.profiling import profilers
from ipygpu.profiling.record import cupti, detection, folders, hooks
from ipygpu.profiling.record.recording import Bounds, Recording
from ipygpu.profiling.result import OnProgress, Profile
from ipygpu.profiling.traces import files
from ipygpu.system import interrupts

T = TypeVar("T")


def _require_usable(framework: str) -> None:
    if frameworks.get(framework).profiler() is None:
        choices = ", ".join(profilers.backends())
        raise IpygpuError(f"ipygpu can't profile {frameworks.title(framework)}. Choose from {choices}.")
    if framework not in sys.modules and importlib.util.find_spec(framework) is None:
        raise IpygpuError(
            f"{framework} is not installed for {sys.executable}. %gpucheck can say whether another environment has it."
        )


def _watched_modules() -> list[str]:
    """The frameworks, whose import starts the capture, and the front ends, whose import adds steps to hook."""
    modules = list(profilers.backends())
    for name, front_end in profilers.front_ends().items():
        modules += [name, *front_end.other_modules]
    return modules


class Capture:
    def __init__(self, framework: str | None, bounds: Bounds, logdir: str | os.PathLike[str]) -> None:
        if framework is not None:
            _require_usable(framework)
        if session.current().capture:
            raise IpygpuError("A capture is already running in this process.")
        self._framework, self._bounds = framework, bounds
        self._logdir = Path(os.path.expanduser(logdir)).absolute()
        folders.prepare(self._logdir)
        self._recorder: Recorder | None = None
        self._recording: Recording | None = None
        self._failure: IpygpuError | None = None
        self._step_source = StepSource.OPTIMIZER
        self._hooks = ExitStack()
        self._front_end_hooks = self._hooks.enter_context(ExitStack())
        self._owner = os.getpid(), threading.get_ident()
        self._cupti_fault: Finding | None = None
        self.profile = Profile()

    # Starting

    def start(self, codes: Sequence[CodeType], namespace: Mapping[str, object]) -> None:
        """Start now or, if the code is yet to import its framework, as soon as it has."""
        self._framework = self._framework or detection.choose_framework(codes, namespace)
        try:
            self._hooks.callback(hooks.ImportWatch(_watched_modules(), self._on_import).close)
            if self._framework in sys.modules:
                self._hook_steps()
                self._record()
        except BaseException:
            with self._hooks:
                if self._recording:
                    self._recording.discard()
            raise
        session.current().capture = self

    def _on_import(self, package: str) -> None:
        framework = detection.framework_of(package)
        if self._recorder:
            self._hook_front_ends()
        elif self._is_own_thread() and framework and self._framework in (None, framework):
            self._framework = framework
            recorder = self._hook_steps()
            # The lines after an import often configure the runtime, which is too late once a profiler has started.
            if starter := recorder.runtime_starter():
                self._hooks.callback(hooks.after_first_call(*starter, self._is_own_thread, self._record_quietly))
            else:
                self._record_quietly()

    def _hook_steps(self) -> Recorder:
        self._recorder = profilers.get(self._framework).recorder()
        self._hooks.callback(self._recorder.watch_optimizers(lambda: self.next_step(StepSource.OPTIMIZER)))
        self._hook_front_ends()
        return self._recorder

    def _hook_front_ends(self) -> None:
        self._front_end_hooks.close()
        for front_end in profilers.front_ends().values():
            self._front_end_hooks.callback(front_end.hook_steps(self, profilers.get(self._framework)))

    def _record(self) -> None:
        assert self._framework
        self._cupti_fault = cupti.find_fault(self._framework)
        if self._cupti_fault:
            cupti.warn(self._framework, self._cupti_fault)
        self._start_recording()

    def _record_quietly(self) -> None:
        """From inside the user's own code, which an error of ours must not break."""
        try:
            self._record()
        except IpygpuError as error:
            self._failure = error

    def _start_recording(self) -> None:
        assert self._framework
        assert self._recorder
        with interrupts.deferred():  # or the profiler would run on, with nothing to stop it
            self._recording = Recording(self._framework, self._recorder, self._logdir, self._bounds)
        if self._cupti_fault:
            self._recording.profiler_errors.append(self._cupti_fault.title)

    # Marking steps

    def _is_own_thread(self) -> bool:
        """Annotations belong to a thread, and a forked worker has a copy of all this."""
        return self._owner == (os.getpid(), threading.get_ident())

    def _accepts(self, source: StepSource) -> bool:
        return self._is_own_thread() and source >= self._step_source

    def begin_step(self, source: StepSource, *, fetching: bool = False) -> None:
        if self._recording and self._accepts(source):
            self._step_source = source
            if self._recording.has_stopped and not self._recording.has_marks:
                # The time ran out on the preparations. The steps are what the user came for.
                with suppress(IpygpuError):
                    self._start_recording()
            self._recording.begin_step(fetching=fetching)

    def batch_fetched(self) -> None:
        if self._recording and self._is_own_thread():
            self._recording.batch_fetched()

    def waiting_for_input(self) -> AbstractContextManager[object]:
        is_recording = self._recording and not self._recording.has_stopped and self._is_own_thread()
        return self._recorder.annotate(INPUT_MARK) if self._recorder and is_recording else nullcontext()

    def end_step(self, source: StepSource) -> None:
        if self._recording and self._accepts(source):
            self._recording.end_step(is_finished=source == self._step_source)

    def end_loop(self, source: StepSource) -> None:
        if self._recording and self._accepts(source):
            self._recording.end_step(is_finished=False)
            self._recording.wait_for_steps()

    def next_step(self, source: StepSource = StepSource.USER) -> None:
        self.end_step(source)
        self.begin_step(source)

    def steps_over(self, batches: Iterable[T]) -> Iterator[T]:
        try:
            self.begin_step(StepSource.USER, fetching=True)
            for batch in batches:
                self.batch_fetched()
                yield batch
                self.end_step(StepSource.USER)
                self.begin_step(StepSource.USER, fetching=True)
        finally:
            self.end_loop(StepSource.USER)

    # Ending

    def finish(self, *, failed: bool) -> None:
        """Stop and undo every hook, if that is not yet done. `read` then fills the profile."""
        session.current().capture = None
        with self._hooks:
            if self._recording:
                try:
                    self._recording.end_step(is_finished=False)
                finally:
                    self._recording.stop("error" if failed else "end")

    def read(self, on_progress: OnProgress = None) -> None:
        recording = self._recording
        if recording is None:
            expected = [self._framework] if self._framework else profilers.backends()
            titles = words.listing(map(frameworks.title, expected), "or")
            raise self._failure or IpygpuError(f"Nothing was captured: the code ran without using {titles}.")
        if recording.failure or recording.notes is None:
            raise folders.write_error(recording.folder, recording.failure)
        try:
            path = files.find(recording.folder)
            recording.notes.save(path)
        except (IpygpuError, OSError) as error:
            raise folders.write_error(recording.folder, error) from None
        try:
            self.profile._load(path, on_progress, self._why_no_gpu_events)
        except IpygpuError as error:
            if folders.is_disk_full(recording.folder):
                raise folders.write_error(recording.folder, error) from None
            raise

    def _why_no_gpu_events(self, profiler_errors: Sequence[str]) -> Finding | None:
        assert self._framework
        return self._cupti_fault or cupti.why_no_gpu_events(self._framework, profiler_errors)


@contextmanager
def around_block(capture: Capture, caller: FrameType) -> Iterator[Profile]:
    capture.start([caller.f_code], caller.f_globals | dict(caller.f_locals))
    del caller
    try:
        yield capture.profile
        capture.finish(failed=False)
    except BaseException:
        capture.finish(failed=True)
        with suppress(IpygpuError):  # the block's own error is the one that matters
            capture.read()
        raise
    capture.read()
