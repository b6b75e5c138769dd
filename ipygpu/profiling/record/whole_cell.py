"""The cheap measures, which run from a cell's start to its end whatever becomes of the framework's profiler."""

from __future__ import annotations

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from types import CodeType, FrameType

from ipygpu.frameworks.base.loaders import Loader
from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.record import sources, stacks, workers
from ipygpu.profiling.record.sampler import Sampler, Usage
from ipygpu.profiling.record.snapshot import FrameOffset
from ipygpu.profiling.record.stacks import Key
from ipygpu.profiling.record.step_times import StepTimes
from ipygpu.profiling.traces import cell
from ipygpu.profiling.traces.cell import Cell, Compiled, Details, Place, Stack
from ipygpu.system import cpus

_MOST_COMPILED = 500
_MOST_SHAPES = 8
_LONGEST_SHAPES = 2000
_LEAST_WATCHED_NS = 20_000_000


@dataclass(frozen=True)
class Target:
    """The code to profile."""

    codes: Sequence[CodeType]
    namespace: Mapping[str, object]
    outermost: FrameType
    """The frames outside this one are not part of it."""
    suspended: Callable[[], Sequence[FrameType]]
    """Its frames while it awaits, from the innermost outwards."""
    own_file: str | None = None
    set_up_ns: int = 0


class WholeCell:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._reader, self.thread = stacks.StackReader(), threading.get_ident()
        self._taken = datetime.now().astimezone().isoformat(timespec="seconds")
        self._pauses: list[tuple[int, int]] = []
        self._compiled: dict[tuple[str, Place | None], Compiled] = {}
        self._workers_folder: str | None = None
        self.steps = StepTimes()
        self.activity: Activity | None = None
        """What the marks say that the cell's thread is doing, where its frames don't show it."""
        self.sampler = Sampler(self._reader, self._read)

    def _read(self, stack: Iterable[FrameOffset]) -> Key:
        activity, places, makes_batch = self._reader.read(stack, self._target.outermost)
        if not places:
            places = self._reader.read(stacks.with_offsets(self._target.suspended()))[1]
        return max(activity, self.activity or activity), places, makes_batch

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time of ipygpu's own work."""
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            self._pauses.append((start, time.perf_counter_ns()))
            self.sampler.refine()

    @contextmanager
    def doing(self, activity: Activity) -> Iterator[None]:
        before, self.activity = self.activity, activity
        try:
            yield
        finally:
            self.activity = before

    def worker_start(self, then: Callable[[int], None] | None) -> Callable[[int], None]:
        with suppress(OSError):  # a worker that finds no folder is not sampled
            self._workers_folder = self._workers_folder or tempfile.mkdtemp(prefix="ipygpu-lines-")
        return workers.WorkerStart(self._workers_folder or "", self.sampler.start, then)

    def compiling(self, function: str, shapes: str) -> None:
        if threading.get_ident() != self.thread:
            return
        key = self._read(stacks.with_offsets(stacks.outwards(sys._getframe())))
        place = next(reversed(stacks.places_of(key)), None)
        if len(self._compiled) < _MOST_COMPILED:
            self._compiled.setdefault((function, place), Compiled(function, place))
        if compiled := self._compiled.get((function, place)):
            compiled.count += 1
            shapes = shapes[-_LONGEST_SHAPES:]  # the batch usually comes after the many weights
            if shapes not in compiled.shapes and len(compiled.shapes) < _MOST_SHAPES:
                compiled.shapes.append(shapes)

    def finish(self, loaders: Sequence[Loader], trained_on: Sequence[Loader]) -> Cell:
        """The caller adds what is known of the capture."""
        sampler, own_file, set_up_ns = self.sampler, self._target.own_file, self._target.set_up_ns
        try:
            end = sampler.stop()
            self._add_workers()
        finally:
            del self._target  # its frames hold the user's variables, and this object is in a reference cycle
            if self._workers_folder:
                shutil.rmtree(self._workers_folder, ignore_errors=True)
        found = tuple(_stack(key, usage) for key, usage in sampler.usages.items())
        repeated = tuple(compiled for compiled in self._compiled.values() if compiled.count > 1)
        places = {place for stack in found for place in stack.places}
        details = Details(
            self._taken,
            sampler.start,
            end,
            cores=cpus.usable(),
            set_up_ns=set_up_ns,
            epochs=self.steps.epochs,
            own_file=own_file,
            stacks=found,
            sources=sources.collect(places, own_file),
            loaders=tuple(_with_definition(loader, own_file) for loader in loaders),
            trained_on=tuple(_with_definition(loader, own_file) for loader in trained_on),
            compiled=repeated,
        )
        rows = {"samples": sampler.own.rows, "loading": sampler.loading.rows, "steps": self.steps.rows}
        tables = {name: cell.table(name, values) for name, values in (rows | {"pauses": self._pauses}).items()}
        for name in ("samples", "loading"):
            tables[name][:, :2] = tables[name][:, :2].clip(max=end)
        return Cell(details, **tables)

    def _add_workers(self) -> None:
        for process, sample in workers.read(self._workers_folder) if self._workers_folder else ():
            usage, length = self.sampler.usage(sample.key), sample.end - sample.start
            self.sampler.loading.add(-process, sample.start, sample.end, usage.index)
            usage.sampled += length
            if sample.runnable is not None:
                usage.watched += length
                usage.runnable += sample.runnable


def _stack(key: Key, usage: Usage) -> Stack:
    cpu_share = round(min(1.0, usage.runnable / usage.watched), 3) if usage.watched > _LEAST_WATCHED_NS else None
    return Stack(key[0], stacks.places_of(key), key[2], cpu_share, round(usage.in_bytecode / max(1, usage.sampled), 3))


def _with_definition(loader: Loader, own_file: str | None) -> Loader:
    return replace(loader, definition=sources.definition(loader.variable, own_file)) if loader.variable else loader
