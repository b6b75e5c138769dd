"""Each framework's own profiler, behind one protocol. A recorder's module imports its framework."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

EndStep = Callable[[bool], None]
"""Ends a step's annotation. It is told whether the step ran to its end."""


class AlreadyRunningError(Exception):
    """Someone else has started this framework's profiler."""


class Recorder(Protocol):
    stops_from_any_thread: bool

    def start(self, folder: Path) -> None: ...

    def stop(self) -> None:
        """Write the capture under the folder."""

    def backlog(self) -> Callable[[], object] | None:
        """A function that waits for the work that was launched, or None where none can be running."""

    def runtime_starter(self) -> tuple[object, str] | None:
        """The owner and name of the function that starts the runtime, if it has yet to and a profiler would."""

    def begin_step(self, number: int) -> EndStep: ...

    def annotate(self, name: str) -> AbstractContextManager[object]: ...

    def watch_optimizers(self, on_step: Callable[[], None]) -> Callable[[], None]:
        """Call `on_step` as each training step ends, where the framework can tell. Returns the undo."""

    def uses_gpu(self) -> bool: ...


def begin_xla_step(annotation: Any, number: int) -> EndStep:
    """TensorFlow and JAX share XLA's profiler, where an annotation can be made a step as it ends."""
    annotation.__enter__()

    def end(is_finished: bool) -> None:
        if is_finished:
            annotation.set_metadata(step_num=number, _r=1)
        annotation.__exit__(None, None, None)

    return end


def recorder_for(framework: str) -> Recorder:
    recorder: Recorder = importlib.import_module(f"ipygpu.frameworks.{framework}.recorder").Recorder()
    return recorder
