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

from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.doctor import FRAMEWORK_NAMES, profiler
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding
from ipygpu.frameworks.keras import steps as keras_steps
from ipygpu.profiling import INPUT_MARK, detection, readers, recording
from ipygpu.profiling.recorders import Recorder, recorder_for
from ipygpu.profiling.recording import Bounds, Recording
from ipygpu.profiling.result import OnProgress, Profile
from ipygpu.system import interrupts

T = TypeVar("T")
_SOURCES = ("optimizer", "keras", "user")
"""Who marks steps. Once one has, those before it are ignored."""
_active: Capture | None = None
_warned: set[str] = set()


def _warn(framework: str, obstacle: Finding) -> None:
    """A profiler tries to load CUPTI only once. So where the user can act on it, the first capture waits."""
    ipython = sys.modules.get("IPython")
    can_wait = ipython and ipython.get_ipython() and framework not in _warned
    _warned.add(framework)
    screen.current().show(
        Page(Mark("warning", "CUPTI won't load, so a capture has no GPU events."), findings=(obstacle,))
    )
    if can_wait:
        raise IpygpuError(
            "Nothing was captured, because a repair after the first capture needs a restart. "
            "Repair CUPTI and run this again, or run it again as it is to capture the CPU alone."
        )


class Capture:
    def __init__(self, framework: str | None, bounds: Bounds, logdir: str | os.PathLike[str]) -> None:
        if framework not in (None, *FRAMEWORK_NAMES):
            raise IpygpuError(f"Unknown framework {framework!r}. Choose from {', '.join(FRAMEWORK_NAMES)}.")
        if framework and framework not in sys.modules and importlib.util.find_spec(framework) is None:
            raise IpygpuError(f"{framework} is not installed for {sys.executable}. %gpucheck may find it elsewhere.")
        if _active:
            raise IpygpuError("A capture is already running in this process.")
        self._framework, self._bounds = framework, bounds
        self._logdir = Path(os.path.expanduser(logdir)).absolute()
        recording.prepare(self._logdir)
        self._recorder: Recorder | None = None
        self._recording: Recording | None = None
        self._failure: IpygpuError | None = None
        self._source = _SOURCES[0]
        self._hooks = ExitStack()
        self._keras_hooks = self._hooks.enter_context(ExitStack())
        self._owner = os.getpid(), threading.get_ident()
        self._obstacle: Finding | None = None
        self.profile = Profile()

    def start(self, codes: Sequence[CodeType], namespace: Mapping[str, object]) -> None:
        """Start now or, if the code is yet to import its framework, as soon as it has."""
        global _active  # noqa: PLW0603 - a process has one profiler, and `step()` must find it
        self._framework = self._framework or detection.choose(codes, namespace)
        try:
            self._hooks.callback(detection.ImportWatch(self._on_import).close)
            if self._framework in sys.modules:
                self._prepare()
                self._record()
        except BaseException:
            with self._hooks:
                if self._recording:
                    self._recording.discard()
            raise
        _active = self

    def _on_import(self, package: str) -> None:
        framework = detection.framework_of(package)
        if self._recorder:
            self._hook_keras()
        elif self._is_ours() and framework and self._framework in (None, framework):
            self._framework = framework
            recorder = self._prepare()
            # The lines after an import often configure the runtime, which starting a profiler would fix.
            if starter := recorder.runtime_starter():
                self._hooks.callback(detection.after_first_call(*starter, self._is_ours, self._record_quietly))
            else:
                self._record_quietly()

    def _prepare(self) -> Recorder:
        assert self._framework
        self._recorder = recorder_for(self._framework)
        self._hooks.callback(self._recorder.watch_optimizers(lambda: self.next_step("optimizer")))
        self._hook_keras()
        return self._recorder

    def _record(self) -> None:
        assert self._framework
        self._obstacle = profiler.obstacle(self._framework)
        if self._obstacle:
            _warn(self._framework, self._obstacle)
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
        self._recording.complaints += [self._obstacle.title] if self._obstacle else []

    def _hook_keras(self) -> None:
        self._keras_hooks.close()
        self._keras_hooks.callback(keras_steps.hook(self, fetches_between_batches=self._framework != "tensorflow"))

    def _is_ours(self) -> bool:
        """Annotations belong to a thread, and a forked worker has a copy of all this."""
        return self._owner == (os.getpid(), threading.get_ident())

    def _accepts(self, source: str) -> bool:
        return self._is_ours() and _SOURCES.index(source) >= _SOURCES.index(self._source)

    def begin(self, source: str, *, fetching: bool = False) -> None:
        if self._recording and self._accepts(source):
            self._source = source
            if self._recording.notes and not self._recording.has_marks:
                # The time ran out on the preparations. The steps are what the user came for.
                with suppress(IpygpuError):
                    self._start_recording()
            self._recording.begin_step(fetching=fetching)

    def fetched(self) -> None:
        if self._recording and self._is_ours():
            self._recording.fetched()

    def waiting(self) -> AbstractContextManager[object]:
        is_recording = self._recording and not self._recording.notes and self._is_ours()
        return self._recorder.annotate(INPUT_MARK) if self._recorder and is_recording else nullcontext()

    def end(self, source: str, *, is_finished: bool = True) -> None:
        if self._recording and self._accepts(source):
            self._recording.end_step(is_finished=is_finished and source == self._source)

    def rest(self, source: str) -> None:
        """A run of steps is over."""
        self.end(source, is_finished=False)
        if self._recording and self._accepts(source):
            self._recording.settle()

    def next_step(self, source: str) -> None:
        self.end(source)
        self.begin(source)

    def finish(self, *, failed: bool) -> None:
        """Stop and undo every hook, if that is not yet done. `read` then fills the profile."""
        global _active  # noqa: PLW0603
        _active = None
        with self._hooks:
            if self._recording:
                try:
                    self._recording.end_step(is_finished=False)
                finally:
                    self._recording.stop("error" if failed else "end")

    def read(self, progress: OnProgress = None) -> None:
        done = self._recording
        if done is None:
            missing = self._framework or "TensorFlow, PyTorch or JAX"
            raise self._failure or IpygpuError(f"Nothing was captured: the code ran without using {missing}.")
        if done.failure or done.notes is None:
            raise done.why_unwritten(done.failure)
        try:
            path = readers.find(done.folder)
            done.notes.save(path)
        except (IpygpuError, OSError) as error:
            raise done.why_unwritten(error) from None
        framework = done.notes.framework
        try:
            self.profile._load(path, progress, lambda said: self._obstacle or profiler.explain(framework, said))
        except IpygpuError as error:
            raise done.why_unwritten(error) if done.is_disk_full else error from None


@contextmanager
def block(capture: Capture, caller: FrameType) -> Iterator[Profile]:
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


def step() -> None:
    if _active:
        _active.next_step("user")


def steps(batches: Iterable[T]) -> Iterator[T]:
    capture = _active
    if capture is None:
        yield from batches
        return
    try:
        capture.begin("user", fetching=True)
        for batch in batches:
            capture.fetched()
            yield batch
            capture.end("user")
            capture.begin("user", fetching=True)
    finally:
        capture.rest("user")
