"""The time of each line of the user's code."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, fields

import numpy as np

from ipygpu.profiling.traces.cell import Cell, Place
from ipygpu.profiling.traces.intervals import Array


@dataclass(frozen=True)
class Line:
    """Times are in nanoseconds. All but `warm_up` leave warm-up out, and all but `with_calls` are the line's own."""

    place: Place
    source: str
    file_title: str
    is_in_own_cell: bool
    time: float = 0
    with_calls: float = 0
    warm_up: float = 0
    judged: float = 0
    """Within the time that the verdict is about."""
    input: float = 0
    loading: float = 0
    """Of `input`: making a batch, as against asking for one."""
    compile: float = 0
    python: float = 0
    """Of `judged`: outside the framework, and while the GPU had nothing to do."""
    host: float = 0
    """Of `judged`: while the GPU had nothing to do."""
    waiting: float = 0
    """For work that was launched earlier."""
    captured: float = 0
    gpu_idle: float = 0
    """Of `captured`."""
    calls: float = 0
    """Of `captured`: inside calls into the framework."""
    watched: float = 0
    """The part of `time` for which the next figure is known."""
    computing: float = 0
    in_bytecode: float = 0

    @property
    def is_waiting(self) -> bool:
        return self.waiting > self.time / 2

    @property
    def makes_batches(self) -> bool:
        return self.loading > self.input / 2

    @property
    def computing_share(self) -> float | None:
        return self.computing / self.watched if self.watched > self.time / 2 else None


MEASURES = tuple(field.name for field in fields(Line)[4:])


def by_line(cell: Cell, measures: dict[str, Array]) -> tuple[Line, ...]:
    """Costliest first. Each measure has a value for each stack, which goes to the stack's innermost line."""
    table = np.array([measures[name] for name in MEASURES]).T
    with_calls = MEASURES.index("with_calls")
    totals: dict[tuple[str, int], Array] = defaultdict(lambda: np.zeros(len(MEASURES)))
    places: dict[tuple[str, int], Place] = {}
    for index in np.argsort(-measures["time"], kind="stable").tolist():
        stack = cell.details.stacks[index].places
        if not stack:
            continue
        innermost = stack[-1].file, stack[-1].line
        places.setdefault(innermost, stack[-1])
        totals[innermost] += table[index]
        for caller, place in {(place.file, place.line): place for place in stack}.items():
            places.setdefault(caller, place)
            if caller != innermost:
                totals[caller][with_calls] += table[index, with_calls]
    lines = [_line(cell, places[key], values) for key, values in totals.items()]
    kept = [line for line in lines if line.with_calls or line.warm_up]
    return tuple(sorted(kept, key=lambda line: (-line.time, -line.with_calls, -line.warm_up)))


def _line(cell: Cell, place: Place, values: Array) -> Line:
    source = cell.details.sources.get(place.file)
    title = source.title if source else place.file
    return Line(
        place, cell.source(place.file, place.line), title, place.file == cell.details.own_file, *values.tolist()
    )
