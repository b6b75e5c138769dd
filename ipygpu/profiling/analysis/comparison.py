"""What changed between two captures."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.split import Split
from ipygpu.profiling.traces.intervals import Array

_LEAST_RATIO = 1.1
_LEAST_RATIO_WITHOUT_STEPS = 1.25
_LEAST_CHANGE_WITHOUT_STEPS_NS = 50_000_000
_LARGE_RATIO = 1.5
_LONGER_THAN_A_STALL_NS = 500_000_000
_LEAST_STEPS = 3
_BLOCK_STEPS = 4
_MOST_LINES = 200

LineKey = tuple[str, str]
"""The function and the line's text. An edit changes the numbers of a cell's lines, and its file's name."""


class Obstacle(Enum):
    """Why two captures can't be compared."""

    FRAMEWORKS = auto()
    ONE_WITHOUT_STEPS = auto()
    PARTS_OF_RUNS = auto()
    FAILED = auto()
    EMPTY = auto()
    OTHER_CODE = auto()


@dataclass(frozen=True)
class Run:
    """The little that a comparison needs of a capture. Times are for one step or, with no steps, in all."""

    path: Path
    taken: datetime
    framework: str | None
    gpus: tuple[str, ...]
    time: float
    steps: int
    spread: float
    jitter: float
    """Like `spread`, but between neighbouring steps, so that it leaves out slow phases."""
    time_without_slowest: float
    duration: int | None
    """Of the whole cell."""
    failed: bool
    samples_per_step: int | None
    batches_per_step: int | None
    parts: dict[str, float]
    lines: dict[LineKey, tuple[Line, float]]
    kernels: dict[str, float]
    """With no GPU, the operations on the CPU."""

    @classmethod
    def of(cls, capture: AnalysedCapture) -> Run:
        cell, analysis, split = capture.cell, capture.analysis, _widest_split(capture)
        steps = _step_times(capture)
        return cls(
            path=capture.path,
            taken=capture.taken,
            framework=capture.framework,
            gpus=tuple(sorted({device.model for device in analysis.devices if device.model})),
            time=steps.mean,
            steps=split.steps,
            spread=steps.spread,
            jitter=steps.jitter,
            time_without_slowest=steps.mean_without_slowest,
            duration=cell.duration if cell else None,
            failed=bool(cell and cell.cell.details.failed),
            samples_per_step=capture.samples_per_step if split.steps else None,
            batches_per_step=capture.batches_per_step,
            parts={part: capture.split.share(part) * steps.mean for part in split.parts},
            lines=_lines(capture),
            kernels=_kernels(capture),
        )

    @property
    def samples_per_second(self) -> float | None:
        return self.samples_per_step * 1e9 / self.time if self.samples_per_step and self.time else None


def _widest_split(capture: AnalysedCapture) -> Split:
    """The whole cell's, where that was measured."""
    return capture.cell.split if capture.cell and capture.cell.split.total else capture.analysis.split


class _StepTimes(NamedTuple):
    mean: float
    mean_without_slowest: float
    spread: float = 0
    jitter: float = 0


def _step_times(capture: AnalysedCapture) -> _StepTimes:
    """With no steps, the whole time counts as one."""
    cell, captured, split = capture.cell, capture.analysis.steps, _widest_split(capture)
    if split.steps and cell and cell.split.total:
        times, counts = cell.step_times, cell.step_counts
    elif split.steps and captured:
        times, counts = captured.durations, None
    else:
        return _StepTimes(split.total, split.total)
    spreads = _spreads(times, capture.loader.workers if capture.loader else 0)
    return _StepTimes(float(np.average(times, weights=counts)), _without_slowest(times, counts), *spreads)


def _lines(capture: AnalysedCapture) -> dict[LineKey, tuple[Line, float]]:
    lines: dict[LineKey, tuple[Line, float]] = {}
    steps = max(1, _widest_split(capture).steps)
    for line in capture.lines[:_MOST_LINES]:
        key = line.place.function, line.source.strip() if capture.cell else f"{line.place.file}:{line.place.line}"
        first, so_far = lines.get(key, (line, 0.0))
        lines[key] = first, so_far + line.judged / steps
    return lines


def _kernels(capture: AnalysedCapture) -> dict[str, float]:
    """There are none unless the captured span can stand for the whole cell."""
    analysis, has_steps = capture.analysis, bool(_widest_split(capture).steps)
    if has_steps != bool(analysis.steps) or not (has_steps or capture.is_typical):
        return {}
    ops = [op for op in capture.operations.steady_ops if op.on_device == bool(analysis.devices)]
    return {op.name: op.time / max(1, analysis.split.steps) for op in ops}


def _spreads(times: Array, workers: int) -> tuple[float, float]:
    """Steps are averaged a few at a time, since workers deliver in bursts."""
    size = max(1, min(max(_BLOCK_STEPS, workers), len(times) // _BLOCK_STEPS))
    blocks = times[: len(times) // size * size].reshape(-1, size).mean(axis=1)
    low, high = np.percentile(blocks, [16, 84])
    return float(high - low) / 2, float(np.median(np.abs(np.diff(blocks)))) if len(blocks) > 1 else 0.0


def _without_slowest(times: Array, counts: Array | None) -> float:
    second_slowest = np.sort(times)[-2:][0]
    return float(np.average(np.minimum(times, second_slowest), weights=counts))


@dataclass(frozen=True)
class Change:
    before: Run
    after: Run

    @property
    def obstacle(self) -> Obstacle | None:
        before, after = self.before, self.after
        if not (before.time and after.time):
            return Obstacle.EMPTY
        if before.framework and after.framework and before.framework != after.framework:
            return Obstacle.FRAMEWORKS
        if self.is_by_step:
            return Obstacle.OTHER_CODE if self._shares_nothing() else None
        if before.duration is None or after.duration is None:
            return Obstacle.ONE_WITHOUT_STEPS if before.steps or after.steps else Obstacle.PARTS_OF_RUNS
        if before.failed or after.failed:
            return Obstacle.FAILED
        return None

    def _shares_nothing(self) -> bool:
        before, after = self.before, self.after
        has_lines = before.lines and after.lines
        if not (before.kernels and after.kernels) or before.kernels.keys() & after.kernels.keys():
            return False
        return not (has_lines and before.lines.keys() & after.lines.keys())

    @property
    def is_by_step(self) -> bool:
        """If not, the whole cells are compared."""
        return bool(self.before.steps and self.after.steps)

    @property
    def is_by_sample(self) -> bool:
        sizes = self.before.samples_per_step, self.after.samples_per_step
        return self.is_by_step and all(sizes) and sizes[0] != sizes[1]

    @property
    def is_by_batch(self) -> bool:
        """Keras can run several batches as one step."""
        counts = self.before.batches_per_step, self.after.batches_per_step
        return self.is_by_step and not self.is_by_sample and all(counts) and counts[0] != counts[1]

    def time_of(self, run: Run) -> float:
        return run.time if self.is_by_step else run.duration or 0

    def cost(self, run: Run, time: float) -> float:
        """For the same amount of work in both runs."""
        work = run.samples_per_step if self.is_by_sample else run.batches_per_step if self.is_by_batch else 1
        return time / (work or 1)

    @property
    def speedup(self) -> float | None:
        if self.obstacle:
            return None
        return self.cost(self.before, self.time_of(self.before)) / self.cost(self.after, self.time_of(self.after))

    @property
    def is_clear(self) -> bool:
        """Whether the change is too large to be chance."""
        if (speedup := self.speedup) is None:
            return False
        slow, fast = (self.before, self.after) if speedup > 1 else (self.after, self.before)
        if not self.is_by_step:
            difference = self.time_of(slow) - self.time_of(fast)
            return (
                max(speedup, 1 / speedup) > _LEAST_RATIO_WITHOUT_STEPS and difference > _LEAST_CHANGE_WITHOUT_STEPS_NS
            )
        slow_cost, fast_cost = self.cost(slow, slow.time), self.cost(fast, fast.time)
        jitter = self.cost(slow, slow.jitter) + self.cost(fast, fast.jitter)
        lost = slow.time * slow.steps * (1 - fast_cost / slow_cost)
        if slow_cost > _LARGE_RATIO * fast_cost and slow_cost - fast_cost > jitter and lost > _LONGER_THAN_A_STALL_NS:
            return True  # even if a few steps have all of it, as when each epoch fills a buffer
        slow_cost = self.cost(slow, slow.time_without_slowest)
        spread = self.cost(slow, slow.spread) + self.cost(fast, fast.spread)
        least_ratio = _LEAST_RATIO if min(slow.steps, fast.steps) >= _LEAST_STEPS else _LARGE_RATIO
        return slow_cost - fast_cost > spread and slow_cost > least_ratio * fast_cost
