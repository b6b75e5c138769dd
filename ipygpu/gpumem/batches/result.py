"""What `max_batch` found."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import size
from ipygpu.findings import Finding
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.batches.runs import Outcome, Place, Run
from ipygpu.gpumem.batches.search import Answer
from ipygpu.results import Showable

_OUTCOMES = {"ran": "ran", "gpu": "out of GPU memory", "ram": "out of RAM"}


class StepRun(NamedTuple):
    batch_size: int
    peak: int | None
    outcome: Outcome


class BatchFit(Showable):
    """Each key of `to_dict` is also an attribute, except `schema`."""

    def __init__(self, answer: Answer, runs: Sequence[Run], marks: Sequence[Mark], findings: Sequence[Finding]) -> None:
        place = _tightest(answer, runs)
        reading = answer.run.readings.get(place) if place else None
        self.batch_size = answer.run.size
        self.limited_by = answer.bound
        self.verified = answer.bound != "nothing"
        self.too_large = answer.too_large
        self.device = place.device if place else None
        self.capacity = reading.capacity if reading else None
        self.peak = reading.peak if reading else None
        line = _line(answer, runs, place) if place else None
        self.bytes_per_sample = line[0] if line else None
        self.fixed_bytes = line[1] if line else None
        self.runs = tuple(StepRun(run.size, _peak(run, place), run.outcome) for run in runs)
        self.notes = tuple(mark.text for mark in marks)
        self.findings = tuple(findings)
        self._marks, self._is_predicted = tuple(marks), answer.forecasts is not None

    @property
    def summary(self) -> str:
        fits = f"A batch of {self.batch_size:,} fits on {self.device or 'the GPU'}"
        if self.limited_by == "nothing":
            return (
                f"No largest batch was found: the step's memory was not seen to grow up to a size of "
                f"{self.batch_size:,}. Check that it makes a batch of the size that it is given."
            )
        if self.limited_by == "limit":
            return f"{fits}. That is your limit, so no larger one was tried."
        if self.limited_by == "ram":
            return f"{fits}, but {self.too_large:,} runs out of the host's RAM."
        return f"{fits}, and {self.too_large:,} {'would' if self._is_predicted else 'does'} not."

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        lists = {
            "runs": [run._asdict() for run in self.runs],
            "notes": list(self.notes),
            "findings": [finding.to_dict() for finding in self.findings],
        }
        return {"schema": SCHEMA, "summary": self.summary, **figures, **lists}

    def _page(self) -> Page:
        rows = []
        for (batch, outcome), row in groupby(self.runs, lambda run: (run.batch_size, run.outcome)):
            peaks = [run.peak or 0 for run in row]
            peak = size(max(peaks)) if peaks[-1] else ""
            rows.append((f"{batch:,}", str(len(peaks)), peak, _OUTCOMES[outcome]))
        figures = []
        if self.bytes_per_sample and self.fixed_bytes is not None:
            text = f"Each sample takes {size(self.bytes_per_sample)}, on top of a fixed {size(self.fixed_bytes)}."
            figures.append(Mark("info", text))
        if self.peak and self.capacity:
            text = f"The peak is {size(self.peak)}, of the {size(self.capacity)} that this kernel can use."
            figures.append(Mark("info", text))
        return Page(
            Mark("ok" if self.verified else "warning", self.summary),
            steps=tuple(figures),
            findings=self.findings,
            tables=(Table("Runs of the step", ("batch", "runs", "peak", "result"), tuple(rows)),),
            marks=self._marks,
        )


def _tightest(answer: Answer, runs: Sequence[Run]) -> Place | None:
    """The GPU that ran out, or else the fullest."""
    readings = answer.run.readings
    failed = next((run.failure.device for run in reversed(runs) if run.failure), None)

    def fullness(place: Place) -> tuple[bool, float]:
        return place.device == failed, (readings[place].height or 0) / (readings[place].capacity or 2**50)

    return max(readings, key=fullness, default=None)


def _peak(run: Run, place: Place | None) -> int | None:
    return run.readings[place].peak if run.outcome == "ran" and place and place in run.readings else None


def _line(answer: Answer, runs: Sequence[Run], place: Place) -> tuple[int, int] | None:
    """The bytes for each sample, and the fixed bytes."""
    batch = answer.run.size
    if answer.forecasts and place in answer.forecasts and (line := answer.forecasts[place].line(batch)):
        return line
    peaks = {run.size: peak for run in runs if run.size <= batch and (peak := _peak(run, place))}
    if len(peaks) < 2:
        return None
    # The nearest size that is far enough for rounding not to matter. A curve would put the fixed part below zero.
    large = max(peaks)
    for small in (max((other for other in peaks if other <= 0.75 * large), default=min(peaks)), min(peaks)):
        slope = max(0, round((peaks[large] - peaks[small]) / (large - small)))
        if (fixed := peaks[large] - slope * large) >= 0:
            return slope, fixed
    return peaks[large] // large, 0
