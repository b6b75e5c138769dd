"""A capture with its analysis and its notes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ipygpu.findings import Finding
from ipygpu.frameworks.base.loaders import Loader
from ipygpu.frameworks.base.profiler import Profiler, TraceFormat
from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import communication, functions, idle, kernels, operations
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.functions import Ranges
from ipygpu.profiling.analysis.idle import Cause
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.ranks import Ranks
from ipygpu.profiling.analysis.split import Bottleneck, Split
from ipygpu.profiling.analysis.whole_cell import CellAnalysis
from ipygpu.profiling.traces.intervals import Spans, without
from ipygpu.profiling.traces.model import Kind, Trace
from ipygpu.profiling.traces.notes import Notes

_TYPICAL_RATIO = 1.25
_TYPICAL_POINTS = 0.15
_MOSTLY_CAPTURED = 0.8
_TOO_SHORT_TO_SAMPLE_NS = 50_000_000
_MOST_STEPS = 0.8
_UNEVEN_BATCHES = 0.15
_LOADERS_SHARE = 0.3
_VALIDATION_SHARE = 0.75
_NOTABLE_SHARE = 0.25
_TOO_MANY_LOST = 0.2


@dataclass(frozen=True)
class AnalysedCapture:
    """Everything that is known of one capture. The advisors and the views read this."""

    path: Path
    taken: datetime
    trace: Trace
    analysis: Analysis
    notes: Notes | None
    cell: CellAnalysis | None
    """None for a capture that was taken without the whole cell's measures."""
    why_no_gpu: Finding | None = None
    """Why the GPU is absent, where the doctor could tell."""
    ranks: Ranks | None = None
    """Where this is one rank of a run that was opened whole."""

    @property
    def has_trace(self) -> bool:
        return self.trace.format is not TraceFormat.NONE

    @property
    def framework(self) -> str | None:
        return self.notes.framework if self.notes else self.trace.framework

    @property
    def profiler(self) -> Profiler:
        return profilers.get(self.framework)

    @property
    def profiler_errors(self) -> tuple[str, ...]:
        logged = self.notes.profiler_errors if self.notes else ()
        return (*self.trace.profiler_errors, *logged)

    @property
    def misses_gpu(self) -> bool:
        """Whether a GPU was in use, although the capture has none of its events."""
        if not self.has_trace:
            return self.framework is not None  # its profiler was held back
        if self.analysis.devices or (self.notes and not self.notes.used_gpu):
            return False
        launched = any(kind == Kind.LAUNCH for _, kind in self.trace.ops)
        if (
            launched
            or self.trace.counted_kernels
            or self.trace.untimed_on_device
            or any(name.startswith("GPU") for name in self.trace.peaks)
        ):
            return True
        if self.profiler.lists_allocations and self.trace.peaks:  # all of the work's memory was the CPU's
            return False
        logged_about_cupti = bool(self.notes and self.notes.profiler_errors)
        return logged_about_cupti or any("cupti" in line.lower() for line in self.trace.profiler_errors)

    @property
    def has_only_counters(self) -> bool:
        return bool(self.trace.counted_kernels) and not self.analysis.devices

    @functools.cached_property
    def is_typical(self) -> bool:
        """Whether what the profiler captured can stand for the whole cell."""
        cell, captured = self.cell, self.analysis.split
        if cell is None or not cell.split.total:
            return True
        if not captured.total or bool(captured.steps) != bool(cell.split.steps):
            return False
        if cell.split.total < _TOO_SHORT_TO_SAMPLE_NS:
            return True
        if cell.mean_step and captured.steps:
            ratio = captured.total / captured.steps / cell.mean_step
            is_alike = 1 / _TYPICAL_RATIO < ratio < _TYPICAL_RATIO
        else:  # a trace spans only its own events, and may miss the Python around them
            is_alike = cell.captured_share > _MOSTLY_CAPTURED and captured.total > _MOSTLY_CAPTURED * cell.split.total
        stalls = ("input", "compile", "startup")
        return is_alike and all(abs(captured.share(part) - cell.split.share(part)) < _TYPICAL_POINTS for part in stalls)

    @property
    def split(self) -> Split:
        """The time that the verdict is about."""
        return self.analysis.split if self.is_typical or self.cell is None else self.cell.split

    def time_of(self, part: str) -> float:
        """In all of `split`. The profiler slows the steps that it captures, so each counts as the cell's mean step."""
        if self.cell and self.cell.mean_step and self.split.steps:
            return self.split.share(part) * self.cell.mean_step * self.split.steps
        return self.split.parts[part]

    @functools.cached_property
    def bottleneck(self) -> Bottleneck:
        if self.has_only_counters:
            return "unknown"  # reading the counters takes the time
        starting = self.starting_collectives if self.is_typical else 0
        return self.split.bottleneck(
            has_gpu=bool(self.analysis.devices),
            misses_gpu=self.misses_gpu or self.lost_share > _TOO_MANY_LOST,
            starting_collectives=starting / max(1, self.analysis.split.total),
        )

    @property
    def starting_collectives(self) -> int:
        """For how long the GPU was idle while the host was starting them."""
        if not (self.analysis.devices and self.analysis.split.parts["communication"]):
            return 0
        return without(self.idle[Cause.COLLECTIVES], self.analysis.layers.communication).total

    @property
    def lost_share(self) -> float:
        """Of the GPUs' events, those that have no time. The GPU seems idle in their place."""
        lost = self.trace.untimed_on_device
        return lost / max(1, lost + sum(len(lane.ops) for lane in self.trace.lanes if lane.device))

    @functools.cached_property
    def operations(self) -> operations.Operations:
        return operations.measure(self.trace, self.analysis)

    @functools.cached_property
    def idle(self) -> dict[Cause, Spans]:
        return idle.explain(self.trace, self.analysis)

    @functools.cached_property
    def kernels(self) -> kernels.Kernels:
        return kernels.describe(self.trace, self.analysis, self.operations.calls)

    @functools.cached_property
    def communication(self) -> communication.Communication | None:
        return communication.describe(self.trace, self.analysis)

    @functools.cached_property
    def functions(self) -> Ranges:
        return functions.in_python(self.trace)

    @functools.cached_property
    def annotations(self) -> Ranges:
        return functions.annotated(self.trace, self.analysis)

    @property
    def capability(self) -> tuple[int, int] | None:
        return self.trace.capabilities.get(self.analysis.busiest or "")

    @property
    def threads(self) -> tuple[float, ...]:
        return self.notes.threads if self.notes and self.notes.threads else self.operations.threads

    @functools.cached_property
    def lines(self) -> tuple[Line, ...]:
        if self.cell:
            return self.cell.lines
        ranges = self.functions if self.functions.lanes else self.annotations
        return functions.as_lines(ranges, self.trace, self.analysis)

    @property
    def has_idle_times(self) -> bool:
        return bool(self.analysis.devices) and (self.cell is None or self.trace.clock_offset is not None)

    def costliest(self, measure: str) -> tuple[Line, float] | None:
        """The line that has most of one of `Line`'s measures, with its share of the time, if that is notable."""
        line = max(self.lines, key=lambda line: getattr(line, measure), default=None)
        if line is None or self.cell is None:
            return None
        share = min(1.0, getattr(line, measure) / max(1, self.cell.split.total))
        return (line, share) if share >= _NOTABLE_SHARE / (2 if measure in ("input", "compile") else 1) else None

    @property
    def loader(self) -> Loader | None:
        """The one that the cell waited for, if that is clear."""
        if self.cell is None:
            return None
        details, waited = self.cell.cell.details, self.cell.split.parts["input"]
        if details.trained_on and (self.cell.split.steps or self.cell.outside_input < waited / 2):
            return self._trained_on
        others = [loader for loader in details.loaders if loader not in details.trained_on]
        slowest = max(others, key=lambda loader: loader.waited_ns, default=None)
        if slowest and slowest.waited_ns:
            return slowest if slowest.waited_ns > _LOADERS_SHARE * waited else None
        if slowest is None or len(others) > 1:
            return None
        # A front end makes loaders of its own, and it may take a training batch before the first step.
        is_for_validation = slowest.variable and self.cell.outside_input > _VALIDATION_SHARE * waited
        return slowest if is_for_validation or not details.trained_on else None

    @property
    def _trained_on(self) -> Loader | None:
        """The loader that a front end or `ipygpu.steps` took nearly all of its batches from."""
        loaders, steps = (self.cell.cell.details.trained_on, self.cell.step_count) if self.cell else ((), 0)
        return next((loader for loader in loaders if loader.steps >= _MOST_STEPS * steps), None)

    @property
    def batches_per_step(self) -> int | None:
        return self._trained_on.batches_per_step if self._trained_on else None

    @property
    def samples_per_step(self) -> int | None:
        """Known where one loader's batches match the steps. With gradient accumulation, a step has several."""
        if self.cell is None or not self.cell.step_count:
            return None
        if self.cell.cell.details.trained_on:
            size = self._trained_on.batch_size if self._trained_on else None
            return size * self.batches_per_step if size and self.batches_per_step else None
        steps, sizes = int(self.cell.cell.steps[:, 2].sum()) + 1, set()  # an optimizer's marks miss the first step
        for loader in self.cell.cell.details.loaders:
            batches = round(loader.batches / steps)
            if batches and abs(loader.batches / steps - batches) < _UNEVEN_BATCHES:
                sizes.add(loader.batch_size and loader.batch_size * batches)
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def samples_per_second(self) -> float | None:
        samples, step = self.samples_per_step, self.cell.mean_step if self.cell else None
        return samples * 1e9 / step if samples and step else None
