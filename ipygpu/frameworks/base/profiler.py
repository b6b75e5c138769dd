"""What `%%gpuprofile` needs from a framework: how to record a capture, recognise one, and advise on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from enum import Enum, IntEnum, auto
from pathlib import Path
from types import FrameType, MappingProxyType
from typing import NamedTuple, Protocol

from ipygpu.errors import IpygpuError
from ipygpu.findings import Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput

# Annotations that the recorders write and the readers know. Saved captures hold them, so they never change.
INPUT_MARK = "ipygpu: next batch"
UNFINISHED_MARK = "ipygpu: unfinished step"
DRAIN_MARK = "ipygpu: waiting for launched work"
CLOCK_MARK = "ipygpu: clock "
"""It is followed by a reading of `time.perf_counter_ns`, which ties the lines' clock to the profiler's."""

Undo = Callable[[], None]
EndStep = Callable[[bool], None]
"""Ends a step's annotation. It is told whether the step ran to its end."""


class TraceFormat(Enum):
    XPLANE = auto()
    KINETO = auto()
    NSIGHT = auto()
    NONE = auto()  # no framework's profiler ran


class Activity(IntEnum):
    """What a thread is doing, going by its frames. The highest wins. Saved captures hold the names."""

    PYTHON = 0
    FRAMEWORK = 1
    WAIT = 2  # for work that was launched earlier
    INPUT = 3
    COMPILE = 4
    IMPORT = 5


class Match(IntEnum):
    """How sure a framework is that a capture is its own. The surest one gets it."""

    NO = 0
    LIKELY = 1
    CERTAIN = 2


class Problem(Enum):
    """What a framework can have its own advice for."""

    SLOW_COPIES = auto()
    PAGEABLE_COPIES = auto()
    READING_RESULTS = auto()
    ALLOCATING = auto()
    WARM_UP = auto()
    RECOMPILING = auto()
    NEW_SHAPES = auto()
    NEW_FUNCTION = auto()
    LAUNCH_OVERHEAD = auto()
    COMPILED_BUT_NOT_GRAPHED = auto()
    UNFUSED_KERNELS = auto()
    COULD_USE_FLOAT16 = auto()
    COULD_USE_BFLOAT16 = auto()
    SMALL_COLLECTIVES = auto()
    UNUSED_GPU = auto()


class Origin(NamedTuple):
    """The line that some generated code was made from."""

    file: str
    line: int
    function: str


class StepSource(IntEnum):
    """Who marks steps. Once one has, the lower ones are ignored."""

    TOKEN = 0
    OPTIMIZER = 1
    FRONT_END = 2
    USER = 3


class Marks(Protocol):
    """The running capture, as a framework's hooks see it."""

    def begin_step(self, source: StepSource, *, fetching: bool = False) -> None:
        """With `fetching`, the step starts with a wait for input, which lasts until `batch_fetched`."""

    def batch_fetched(self) -> None: ...

    def waiting_for_input(self) -> AbstractContextManager[object]: ...

    def end_step(self, source: StepSource) -> None: ...

    def end_loop(self, source: StepSource) -> None:
        """A run of steps, such as an epoch, is over."""

    def describe(self, batches: object) -> Loader | None:
        """The capture's one `Loader` for this object, if any framework knows its kind."""

    def trains_on(self, loader: Loader | None) -> None:
        """The steps that follow take their batches from this."""

    def name_of(self, value: object) -> str | None:
        """The user's variable that holds it."""

    def worker_start(self, then: Callable[[int], None] | None) -> Callable[[int], None]:
        """A function for a worker process to call as it starts, so that its lines are timed too."""

    def compiling(self, function: str, shapes: str) -> None: ...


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

    def can_stop_in(self, frame: FrameType) -> bool:
        """Whether a signal handler may stop the profiler while the cell's thread is in this frame."""
        return True

    def can_start_again(self, *, is_between_steps: bool) -> bool:
        """Whether another capture may start, in the same cell as one that was stopped."""
        return True

    def watch_optimizers(self, on_step: Callable[[], None]) -> Undo:
        """Call `on_step` as each training step ends, where the framework can tell."""
        return lambda: None


class Profiler:
    """It must not import the framework. The defaults are also what a capture from an unknown framework gets."""

    # Recording

    config_modules: tuple[str, ...] = ()
    """As users spell them. Calls into these at the top of a cell run before the profiler starts."""
    stops_from_any_thread = False
    """If not, a signal handler stops it on the cell's thread."""
    memory_to_write = 1.0
    """How many bytes it needs in order to stop and write its file, for each byte that it holds while it records."""
    memory_for_file = 1.0
    """The same, for each byte of the files that it writes."""
    runs_one_op_at_a_time = False
    """Whether a long call from Python is one long operation, and not a graph of many small ones."""
    activities: Mapping[tuple[str, str], Activity] = MappingProxyType({})
    """By module and function: what a thread is doing while that frame is on its stack."""
    loading_frames: Collection[tuple[str, str]] = ()
    """By module and function: where another thread or process begins to make a batch."""
    fetches_batch_within_step = False
    """Whether, under a front end, the step itself fetches its batch. If not, the batch is fetched before it."""

    def recorder(self) -> Recorder:
        raise IpygpuError("ipygpu can open this framework's captures, but it can't record one.")

    other_modules: tuple[str, ...] = ()
    """Other modules that `hook` changes. It is called again when one is imported."""

    def hook(self, marks: Marks, backend: Profiler) -> Undo:
        """Report the steps, loaders and compiling of whatever is imported. `backend` is recording."""
        return lambda: None

    def describe(self, batches: object, marks: Marks) -> Loader | None:
        """What this source of batches is, if it is one of this framework's."""
        return None

    def origins(self, file: str) -> Mapping[int, Origin] | None:
        """By line number, if this framework generated that file. One with no origins is library code."""
        return None

    def backend(self) -> str | None:
        """The package that a front end, such as Keras, runs on. It is None until the front end is imported."""
        return None

    # Reading

    runs_ahead_on_cpu = False
    """Whether its work on the CPU runs beside Python, as work on a GPU does."""
    lists_unused_gpus = False
    """Whether a GPU that a capture names is one that the framework could have used."""
    lists_allocations = False
    """Whether a capture names each device that memory was allocated on, even when CUPTI fails."""

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        """`names` are those of the capture's events and of their fields."""
        return Match.NO

    def loads_input_itself(self, op_name: str) -> bool:
        """Whether this wait for input is really the waiting thread at work on the batch."""
        return False

    def fetches_out_of_sight(self, names: Collection[str]) -> bool:
        """Whether the batches are fetched inside a compiled function, where Python's frames don't show the wait."""
        return False

    def is_call(self, op_name: str) -> bool:
        """Whether this event is one call from Python into the framework."""
        return False

    def owns_file(self, file: str) -> bool:
        """Whether this Python file, as its profiler names it, is part of the framework."""
        return False

    def owns_annotation(self, name: str) -> bool:
        """Whether the framework wrote this annotation around a piece of its own work."""
        return False

    def is_compiled(self, names: Collection[str], calls_per_kernel: float) -> bool:
        """Whether the captured code runs as compiled functions, and not one operation at a time."""
        return False

    # Advice

    least_capability_to_compile = (0, 0)

    many_calls = 1000
    """A step that makes this many calls is being run one small operation at a time."""

    fixes: Mapping[Problem, Fix] = MappingProxyType({})
    """A problem that is not here gets general advice."""

    def advise_on_input(self, slow: SlowInput) -> InputAdvice:
        """For one of its own loaders or, where the loader is not known, for one of its own captures."""
        return InputAdvice()

    def advise_on_overhead(self, loader: Loader, backend: str | None) -> Fix | None:
        """For short steps, in a front end's own loop."""
        return None
