"""What `%%gpuprofile` needs from a framework: how to record a capture, recognise one, and advise on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from enum import Enum, IntEnum, auto
from pathlib import Path
from types import MappingProxyType
from typing import Protocol

from ipygpu.errors import IpygpuError
from ipygpu.findings import Evidence, Fix

# Annotations that the recorders write and the readers know. Saved captures hold them, so they never change.
INPUT_MARK = "ipygpu: next batch"
UNFINISHED_MARK = "ipygpu: unfinished step"
DRAIN_MARK = "ipygpu: waiting for launched work"

Undo = Callable[[], None]
EndStep = Callable[[bool], None]
"""Ends a step's annotation. It is told whether the step ran to its end."""


class TraceFormat(Enum):
    XPLANE = auto()
    KINETO = auto()


class Match(IntEnum):
    """How sure a framework is that a capture is its own. The surest one gets it."""

    NO = 0
    LIKELY = 1
    CERTAIN = 2


class Problem(Enum):
    """What a framework can have its own advice for."""

    SLOW_INPUT = auto()
    SLOW_COPIES = auto()
    WARM_UP = auto()
    RECOMPILING = auto()
    LAUNCH_OVERHEAD = auto()
    SLOW_PYTHON = auto()
    BUSY_GPU = auto()
    BUSY_CPU = auto()
    UNUSED_GPU = auto()


class StepSource(IntEnum):
    """Who marks steps. Once one has, the lower ones are ignored."""

    OPTIMIZER = 0
    FRONT_END = 1
    USER = 2


class StepMarks(Protocol):
    """The running capture, as a training loop's hooks see it."""

    def begin_step(self, source: StepSource, *, fetching: bool = False) -> None:
        """With `fetching`, the step starts with a wait for input, which lasts until `batch_fetched`."""

    def batch_fetched(self) -> None: ...

    def waiting_for_input(self) -> AbstractContextManager[object]: ...

    def end_step(self, source: StepSource) -> None: ...

    def end_loop(self, source: StepSource) -> None:
        """A run of steps, such as an epoch, is over."""


class AlreadyRunningError(Exception):
    """Someone else has started this framework's profiler. The message is the call that stops it."""


class Recorder(ABC):
    """Drives the framework's own profiler. The module that defines one may import its framework."""

    @abstractmethod
    def start(self, folder: Path) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Write the capture under the folder that `start` was given."""

    @abstractmethod
    def begin_step(self, number: int) -> EndStep: ...

    @abstractmethod
    def annotate(self, name: str) -> AbstractContextManager[object]: ...

    @abstractmethod
    def uses_gpu(self) -> bool: ...

    def pending_work(self) -> Callable[[], object] | None:
        """A function that waits for the work that was launched, or None where none can be running."""
        return None

    def runtime_starter(self) -> tuple[object, str] | None:
        """The owner and name of the function that starts the runtime, if it has yet to and a profiler would."""
        return None

    def watch_optimizers(self, on_step: Callable[[], None]) -> Undo:
        """Call `on_step` as each training step ends, where the framework can tell."""
        return lambda: None


class Profiler:
    """It must not import the framework. The defaults are also what a capture from an unknown framework gets."""

    # Recording

    config_modules: tuple[str, ...] = ()
    """As users spell them. Calls into these at the top of a cell run before the profiler starts."""
    stops_from_any_thread = False
    """If not, no timer can end a capture, so its bounds apply only at step marks."""
    fetches_batch_within_step = False
    """Whether, under a front end, the step itself fetches its batch. If not, the batch is fetched before it."""

    def recorder(self) -> Recorder:
        raise IpygpuError("ipygpu can open this framework's captures, but it can't record one.")

    # Front ends, such as Keras

    other_modules: tuple[str, ...] = ()
    """Other top-level modules that hold this front end. Its steps are hooked again when one is imported."""

    def backend(self) -> str | None:
        """The package that this front end runs on, or None until the front end is imported."""
        return None

    def hook_steps(self, marks: StepMarks, backend: Profiler) -> Undo:
        """Mark the steps of this front end's training loop, if it is imported."""
        return lambda: None

    # Reading

    runs_ahead_on_cpu = False
    """Whether its work on the CPU runs beside Python, as work on a GPU does."""
    lists_unused_gpus = False
    """Whether a GPU that a capture names is one that the framework could have used."""

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        """`names` are those of the capture's events and of their fields."""
        return Match.NO

    def loads_input_itself(self, op_name: str) -> bool:
        """Whether this wait for input is really the waiting thread at work on the batch."""
        return False

    # Advice

    fixes: Mapping[Problem, Fix] = MappingProxyType({})
    """A problem that is not here gets general advice."""

    def input_evidence(self, op_names: Collection[str]) -> tuple[Evidence, ...]:
        """What the names of the costliest operations say about a slow input pipeline."""
        return ()
