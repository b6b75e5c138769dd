"""One model for every profiler's capture. Times are whole nanoseconds, from any origin."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ipygpu.frameworks.base.profiler import CLOCK_MARK, TraceFormat
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans

Progress = Callable[[float], None]
"""Is told what share of a file has been read."""
LATEST_NS = 10**16
"""Over three months. A capture that claims to be longer is damaged."""
_YEAR_2015_NS, _YEAR_2100_NS = 1.42e18, 4.1e18


class Kind(IntEnum):
    KERNEL = 0
    DEVICE_COPY = 1  # also a memset: neither crosses the bus
    TRANSFER = 2
    OP = 3  # an operation on the CPU
    PIPELINE = 4  # preparing input
    INPUT = 5  # waiting for it
    COMPILE = 6
    LAUNCH = 7  # a call into CUDA
    WAIT = 8
    OTHER = 9  # the framework's own bookkeeping
    COLLECTIVE = 10  # communication between ranks: a kernel or, as with gloo, a thread's work
    STARTUP = 11  # the profiler itself says that CUDA is loading something
    ANNOTATION = 12  # a named range of the user's code


class Function(NamedTuple):
    """A Python function, as a profiler names it."""

    file: str
    line: int
    name: str


@dataclass(frozen=True)
class Lane:
    """One stream of a device, or one thread of the host."""

    name: str
    device: str | None
    starts: Array
    ends: Array
    ops: Array
    """Indexes into `Trace.ops`."""
    links: Array | None = None
    """CUDA's correlation ids, which pair a launch with its kernel. Other events have 0."""
    thread: int = 0
    """It pairs a thread's lane with that of its Python calls."""

    @functools.cached_property
    def pieces(self) -> tuple[Array, Array, Array]:
        """(starts, ends, ops) of what the lane itself was doing, in order."""
        if self.device:  # kernels overlap, but one is never part of another
            order = np.argsort(self.starts, kind="stable")
            return self.starts[order], self.ends[order], self.ops[order]
        starts, ends, events = intervals.innermost(self.starts, self.ends)
        return starts, ends, self.ops[events]


@dataclass
class Trace:
    format: TraceFormat
    framework: str | None = None
    names: set[str] = field(default_factory=set)
    """Of events and of their fields. A framework recognises its captures by them."""
    lanes: list[Lane] = field(default_factory=list)
    ops: dict[tuple[str, Kind], int] = field(default_factory=dict)
    steps: list[tuple[int, int]] = field(default_factory=list)
    device_steps: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """By GPU, where the profiler gives its steps on the GPUs' clocks in place of the host's."""
    gpus: dict[str, str | None] = field(default_factory=dict)
    """Every GPU that the capture mentions, busy or not, with its model where known."""
    copied: dict[int, int] = field(default_factory=dict)
    """Bytes, by op."""
    peaks: dict[str, int] = field(default_factory=dict)
    """Bytes, by allocator."""
    profiler_errors: list[str] = field(default_factory=list)
    """The profiler's own errors and warnings."""
    clock_offset: int | None = None
    """What to add to a reading of `time.perf_counter_ns` to get the trace's time."""
    began: float | None = None
    """In seconds since 1970, where the file tells."""
    python: list[Lane] = field(default_factory=list)
    """Each thread's Python calls. Their `ops` are indexes into `functions`."""
    functions: dict[Function, int] = field(default_factory=dict)
    capabilities: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The compute capability of those in `gpus` that are NVIDIA's."""
    rank: int | None = None
    world_size: int | None = None
    untimed_on_device: int = 0
    untimed_on_host: int = 0
    """Events that were left out, because their times are impossible."""
    counted_kernels: int = 0
    """Kernels for which CUPTI read hardware counters, and no times."""

    def note_clock(self, name: str, start: int) -> None:
        """The clock was read just before its mark began, so the smallest difference is the truest."""
        reading = name.removeprefix(CLOCK_MARK)
        if reading.isdecimal() and len(reading) < 19:
            offset = start - int(reading)
            self.clock_offset = offset if self.clock_offset is None else min(offset, self.clock_offset)

    def note_beginning(self, nanoseconds: object) -> None:
        """Some profilers count from the machine's start, or from their own."""
        if isinstance(nanoseconds, int | float) and _YEAR_2015_NS < nanoseconds < _YEAR_2100_NS and not self.began:
            self.began = nanoseconds / 1e9

    def op(self, name: str, kind: Kind) -> int:
        return self.ops.setdefault((name, kind), len(self.ops))

    def function(self, function: Function) -> int:
        return self.functions.setdefault(function, len(self.functions))

    def note_peak(self, allocator: str, size: int) -> None:
        self.peaks[allocator] = max(size, self.peaks.get(allocator, 0))

    @property
    def untimed(self) -> int:
        return self.untimed_on_device + self.untimed_on_host

    @property
    def kinds(self) -> Array:
        return np.array([kind for _, kind in self.ops], np.int64)

    @property
    def devices(self) -> list[str]:
        """Those that did work, with GPU 2 before GPU 10."""
        return sorted({lane.device for lane in self.lanes if lane.device}, key=lambda name: (len(name), name))

    @property
    def threads(self) -> list[Lane]:
        return [lane for lane in self.lanes if not lane.device]

    def during(self, *kinds: Kind, device: str | None = None) -> Spans:
        """When an event of these kinds was running: on that device, or else on the host."""
        return self._spans(np.isin(self.kinds, kinds), device)

    def while_running(self, is_wanted: Callable[[str], bool]) -> Spans:
        """The same, for the host's events that have such a name."""
        return self._spans(np.array([is_wanted(name) for name, _ in self.ops], bool), None)

    def _spans(self, wanted: Array, device: str | None) -> Spans:
        return running([lane for lane in self.lanes if lane.device == device], wanted)


def running(lanes: list[Lane], wanted: Array) -> Spans:
    """When any of these lanes ran an op that is wanted."""
    if not wanted.any():
        return intervals.of([])
    picks = [(lane, wanted[lane.ops]) for lane in lanes]
    return intervals.joined(*(intervals.union(lane.starts[keep], lane.ends[keep]) for lane, keep in picks))
