"""What is measured from a cell's start to its end: its lines, its steps and its loaders.

It is saved beside the capture. Times are readings of `time.perf_counter_ns`.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ipygpu.frameworks.base.loaders import Loader
from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import LATEST_NS
from ipygpu.system import plain_data
from ipygpu.system.files import read_text

FORMAT = 1
FILE = "ipygpu-cell.json"
_MOST_BYTES = 2**27
_COLUMNS = {"samples": 3, "loading": 3, "steps": 4, "pauses": 2}


@dataclass(frozen=True)
class Place:
    """A line of the user's code."""

    file: str
    line: int
    function: str
    first_line: int
    """Where that function begins."""
    is_generator: bool = False


@dataclass(frozen=True)
class Stack:
    activity: Activity
    places: tuple[Place, ...]
    """From the outermost to the innermost. Library frames are left out."""
    makes_batch: bool = False
    """Whether the innermost place was called in order to make a batch. If not, it may be asking for one."""
    cpu_share: float | None = None
    """The share of its time for which the thread ran or was ready to, where the system could tell."""
    bytecode_share: float = 0.0
    """The share of its time that went on Python's own instructions, and not on a call."""


@dataclass(frozen=True)
class Source:
    title: str
    lines: dict[str, str]
    """By line number, those that were timed and those near them."""


@dataclass
class Compiled:
    """A function that was compiled from one line."""

    function: str
    place: Place | None
    count: int = 0
    shapes: list[str] = field(default_factory=list)
    """The first few that differed."""


@dataclass(frozen=True)
class Details:
    taken: str
    """In ISO 8601, with the time zone."""
    start: int
    end: int
    framework: str | None = None
    failed: bool = False
    cores: float | None = None
    set_up_ns: int = 0
    """The imports and definitions at the top of the cell, which ran before `start`."""
    captured_from: int = 0
    captured_to: int = 0
    epochs: int = 0
    own_file: str | None = None
    """The name that Python gave to the profiled cell."""
    stacks: tuple[Stack, ...] = ()
    sources: dict[str, Source] = field(default_factory=dict)
    loaders: tuple[Loader, ...] = ()
    trained_on: tuple[Loader, ...] = ()
    compiled: tuple[Compiled, ...] = ()


@dataclass(frozen=True)
class Cell:
    details: Details
    samples: Array
    """Rows of (start, end, stack), for the cell's thread."""
    loading: Array
    """The same, for the other threads and processes that made batches. These rows overlap."""
    steps: Array
    """Rows of (start, end, count, time). Very short steps share a row, and `time` is their total."""
    pauses: Array
    """Rows of (start, end), in which ipygpu itself started or stopped a profiler."""

    def source(self, file: str, line: int) -> str:
        source = self.details.sources.get(file)
        return source.lines.get(str(line), "") if source else ""

    def save(self, path: Path) -> None:
        """`path` is the capture's file, or this file itself if there is no capture."""
        content = {"format": FORMAT, "capture": path.name, **asdict(self.details)}
        for stack in content["stacks"]:
            stack["activity"] = stack["activity"].name.lower()
        content |= {name: getattr(self, name).tolist() for name in _COLUMNS}
        path.with_name(FILE).write_text(json.dumps(content, separators=(",", ":")), encoding="utf-8")


def table(name: str, rows: Any) -> Array:
    return np.array(rows, np.int64).reshape(-1, _COLUMNS[name])


def load(path: Path) -> Cell | None:
    """A capture opens without this file too, so a damaged one is passed over."""
    file = path.with_name(FILE)
    try:
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            return None
        saved = json.loads(read_text(str(file)).removeprefix("\ufeff"))
        if saved["format"] != FORMAT or saved["capture"] != path.name:
            return None
        for stack in saved["stacks"]:
            stack["activity"] = Activity[stack["activity"].upper()]
        details = plain_data.build(Details, saved, strict=True)
        cell = Cell(details, **{name: table(name, saved[name]) for name in _COLUMNS})
        datetime.fromisoformat(details.taken)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    return cell if _is_sound(cell) else None


def _is_sound(cell: Cell) -> bool:
    details, stacks = cell.details, np.r_[cell.samples[:, 2], cell.loading[:, 2]]
    times = [details.start, details.end, details.captured_from, details.captured_to, details.set_up_ns]
    tables = [getattr(cell, name) for name in _COLUMNS]
    return bool(
        all(0 <= time < 2**62 for time in times)
        and 0 <= details.end - details.start < LATEST_NS
        and (details.cores is None or 0 < details.cores < 2**20)
        and ((stacks >= 0) & (stacks < len(details.stacks))).all()
        and all(((rows[:, 0] >= 0) & (rows[:, 0] <= rows[:, 1]) & (rows[:, 1] < 2**62)).all() for rows in tables)
        and ((cell.steps[:, 2] > 0) & (cell.steps[:, 3] >= 0)).all()
    )
