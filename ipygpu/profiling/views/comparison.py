"""A comparison as a sentence, as a page and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ipygpu import frameworks
from ipygpu.display import words
from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import duration
from ipygpu.profiling.advisors.evidence import name_of
from ipygpu.profiling.analysis.comparison import Change, Obstacle, Run
from ipygpu.profiling.traces.names import short_name
from ipygpu.profiling.views.formats import milliseconds, when, where
from ipygpu.profiling.views.name_tables import with_short_names

K = TypeVar("K")
_SHOWN = 8
_NOTABLE_SHARE = 0.15
_LEAST_SHARE = 0.01
_PARTS = {
    "device": "computing on the GPU",
    "communication": "communicating",
    "transfer": "copying",
    "startup": "starting CUDA",
    "input": "waiting for input",
    "compile": "compiling",
    "host": "computing on the CPU",
    "other": "Python and other work",
}
_OBSTACLES = {
    Obstacle.ONE_WITHOUT_STEPS: "only one of them has steps",
    Obstacle.PARTS_OF_RUNS: "they have no steps, and may not cover the same work",
    Obstacle.FAILED: "a cell without steps failed or was interrupted",
    Obstacle.EMPTY: "one of them holds no work",
    Obstacle.OTHER_CODE: "they have no line and no operation in common",
}


class _Row(NamedTuple):
    label: str
    before: float | None
    after: float | None
    """None where it is not among that capture's costliest."""

    @property
    def change(self) -> float:
        return (self.after or 0) - (self.before or 0)


def summarise(change: Change, other: str = "before") -> str:
    """`other` names the earlier capture."""
    before, after, speedup = change.before, change.after, change.speedup
    if change.obstacle is Obstacle.FRAMEWORKS:
        titles = " and ".join(frameworks.title(run.framework or "") for run in (before, after))
        return f"These captures can't be compared: they are of different frameworks, {titles}."
    if change.obstacle or speedup is None:
        return f"These captures can't be compared: {_OBSTACLES[change.obstacle or Obstacle.EMPTY]}."
    figures = f"{_from_to(change.time_of(before), change.time_of(after))} {_unit(change)}"
    if change.is_by_sample:
        figures = f"{_rate(before)} to {_rate(after)} samples a second, with another batch size"
    elif change.is_by_batch:
        figures = f"{_from_to(change.cost(before, before.time), change.cost(after, after.time))} a batch"
    if not change.is_clear:
        why = "within the steps' spread" if change.is_by_step else "too close to tell from one run of each"
        return f"No clear change from {other}: {figures}, which is {why}."
    ratio = max(speedup, 1 / speedup)
    return f"{ratio:.{1 if ratio < 10 else 0}f} times {'faster' if speedup > 1 else 'slower'} than {other}: {figures}."


def at_the_top(change: Change) -> tuple[Mark, ...]:
    """For the profile of a cell that ran before."""
    marks = [_headline(change, "the last run")]
    if change.is_clear and _has_rows(change) and not (change.is_by_sample or change.is_by_batch):
        least = _NOTABLE_SHARE * abs(change.after.time - change.before.time)
        rows = [row for rows in (_parts(change), _lines(change)) for row in rows[:1] if abs(row.change) > least]
        told = [f"{row.label} went from {_from_to(row.before or 0, row.after or 0)}" for row in rows]
        marks += [Mark("info", f"What changed: {', and '.join(told)}.")] if told else []
    return tuple(marks)


def build_page(change: Change) -> Page:
    runs = change.before, change.after
    tables = []
    if _has_rows(change):
        kernels = "kernel" if any(run.gpus for run in runs) else "operation"
        by_part, by_line, by_kernel = (
            _table(f"By {title}, {_unit(change)}", rows, max(run.time for run in runs))
            for title, rows in (("part", _parts(change)), ("line", _lines(change)), (kernels, _kernels(change)))
        )
        tables += [by_part, by_line, with_short_names(by_kernel)]
    tables.append(Table("The two runs", ("", "before", "after"), tuple(_facts(change))))
    return Page(
        _headline(change, "before"),
        steps=tuple(
            Mark("info", f"{name}: {where(run.path)}, taken {when(run.taken)}")
            for name, run in zip(("Before", "After"), runs, strict=True)
        ),
        tables=tuple(table for table in tables if table.rows),
    )


def as_json(change: Change, other: str = "before") -> dict[str, Any]:
    def rows(key: str, found: list[_Row]) -> list[dict[str, Any]]:
        kept = found[: 2 * _SHOWN] if _has_rows(change) else []
        return [
            {key: row.label, "before_ms": milliseconds(row.before), "after_ms": milliseconds(row.after)} for row in kept
        ]

    return {
        "schema": 1,
        "before": _run_as_json(change.before),
        "after": _run_as_json(change.after),
        "speedup": change.speedup,
        "is_clear": change.is_clear,
        "summary": summarise(change, other),
        "parts": rows("part", _rows(change.before.parts, change.after.parts, 0)),
        "lines": rows("line", _lines(change)),
        "kernels": rows("name", _rows(change.before.kernels, change.after.kernels, None)),
    }


def _run_as_json(run: Run) -> dict[str, Any]:
    return {
        "path": str(run.path),
        "taken": run.taken.isoformat(timespec="seconds"),
        "framework": run.framework,
        "steps": run.steps,
        "step_ms": milliseconds(run.time if run.steps else None),
        "spread_ms": milliseconds(run.spread if run.steps else None),
        "cell_ms": milliseconds(run.duration),
        "samples_per_second": run.samples_per_second,
    }


def _headline(change: Change, other: str) -> Mark:
    if change.speedup is None:
        return Mark("unknown", summarise(change, other))
    return Mark("info" if not change.is_clear else "ok" if change.speedup > 1 else "warning", summarise(change, other))


def _has_rows(change: Change) -> bool:
    return change.obstacle is None and bool(change.before.steps) == bool(change.after.steps)


def _unit(change: Change) -> str:
    return "a step" if change.is_by_step else "for the whole cell"


def _from_to(before: float, after: float) -> str:
    first, second = (duration(time) if time else "0" for time in (before, after))
    return f"{first.partition(' ')[0] if first[-2:] == second[-2:] else first} to {second}"


def _rate(run: Run) -> str:
    return words.rate(run.samples_per_second) if run.samples_per_second else ""


def _rows(
    before: Mapping[K, float], after: Mapping[K, float], absent: float | None, labels: Mapping[K, str] | None = None
) -> list[_Row]:
    """The largest change first."""
    keys = dict.fromkeys((*before, *after))
    rows = [_Row(labels[key] if labels else str(key), before.get(key, absent), after.get(key, absent)) for key in keys]
    return sorted(rows, key=lambda row: -abs(row.change))


def _parts(change: Change) -> list[_Row]:
    return _rows(change.before.parts, change.after.parts, 0, _PARTS)


def _lines(change: Change) -> list[_Row]:
    before, after = change.before.lines, change.after.lines
    if not (before and after):
        return []
    labels = {
        key: name_of(line) if key[0] != "<module>" or not key[1] else f"`{words.shortened(key[1], 50)}`"
        for key, (line, _) in (before | after).items()
    }
    times = [{key: time for key, (_, time) in lines.items()} for lines in (before, after)]
    return _rows(times[0], times[1], 0, labels)


def _kernels(change: Change) -> list[_Row]:
    before, after = change.before.kernels, change.after.kernels
    return _rows(before, after, None) if before and after else []


def _table(title: str, rows: list[_Row], total: float) -> Table:
    def figure(time: float | None) -> str:
        return "not listed" if time is None else duration(time) if time else "0"

    notable = [row for row in rows if max(row.before or 0, row.after or 0) >= _LEAST_SHARE * total][:_SHOWN]
    cells = [
        (
            row.label.replace("`", ""),
            figure(row.before),
            figure(row.after),
            "" if None in (row.before, row.after) else f"{'+' if row.change > 0 else '-'}{duration(abs(row.change))}",
        )
        for row in notable
    ]
    return Table(title, ("", "before", "after", "change"), tuple(cells))


def _facts(change: Change) -> Iterator[tuple[str, ...]]:
    runs = change.before, change.after
    rows = {
        "steps": [f"{run.steps:,}" if run.steps else "" for run in runs],
        "a step": [f"{duration(run.time)} ± {duration(run.spread)}" if run.steps else "" for run in runs],
        "samples a second": [_rate(run) for run in runs],
        "whole cell": [duration(run.duration) if run.duration else "" for run in runs],
        "GPU": [short_name(", ".join(run.gpus)) for run in runs],
    }
    return ((label, *cells) for label, cells in rows.items() if any(cells))
