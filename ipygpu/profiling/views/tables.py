"""The tables of a capture's GPUs, its ranks, its idle time and its functions."""

from __future__ import annotations

from ipygpu.display import words
from ipygpu.display.page import Table
from ipygpu.display.words import duration, percent
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.idle import Cause
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.ranks import Rank, Ranks
from ipygpu.profiling.analysis.split import PARTS

_MOST_ROWS = 16
_MOST_RANKS = 512
_MOST_FUNCTIONS = 8
_LEAST_SHARE = 0.005
_COLUMNS = {
    "device": "GPU",
    "communication": "communication",
    "transfer": "copies",
    "startup": "start-up",
    "input": "input",
    "compile": "compiling",
    "host": "CPU",
    "other": "other",
}
_CAUSES = {
    Cause.STARTUP: "starting CUDA",
    Cause.INPUT: "waiting for input",
    Cause.COMPILE: "compiling",
    Cause.COPY: "blocked in a copy",
    Cause.SYNCHRONISATION: "synchronising",
    Cause.ALLOCATION: "allocating or freeing memory",
    Cause.COLLECTIVES: "starting or running collectives",
    Cause.LAUNCHING: "launching kernels",
    Cause.CPU_OPS: "running operations of its own",
    Cause.PYTHON: "in Python, or in code that the capture does not show",
}


def devices(capture: AnalysedCapture) -> Table:
    """Every figure in a row is for the same span."""
    shown, has_steps = capture.analysis.devices[:_MOST_ROWS], capture.analysis.steps is not None
    has_others = has_steps and any(2 * device.analysed_kernels < device.kernel_count for device in shown)
    rows = tuple(
        (
            f"{device.name} {words.shortened(device.model or '', 72)}".strip(),
            percent(device.busy_share),
            percent(1 - device.busy_share),
            duration(device.analysed_busy),
            f"{device.analysed_kernels:,}",
            *([f"{device.kernel_count - device.analysed_kernels:,}"] if has_others else []),
        )
        for device in shown
    )
    header = ("", "busy", "idle", "busy time", "kernels", *(["kernels outside them"] if has_others else []))
    return Table("GPUs, in the steady steps" if has_steps else "GPUs", header, rows)


def idle(capture: AnalysedCapture) -> Table:
    split = capture.analysis.split
    times = sorted(((spans.total, _CAUSES[cause]) for cause, spans in capture.idle.items()), reverse=True)
    rows = tuple(
        (label, duration(time / max(1, split.steps)), percent(time / split.total))
        for time, label in times
        if time > _LEAST_SHARE * split.total
    )
    return Table("While the GPU was idle, the CPU was", ("", "a step" if split.steps else "in all", "share"), rows)


def functions(capture: AnalysedCapture) -> Table:
    """A cell that ipygpu timed has a listing instead."""
    split, has_gpu = capture.analysis.split, capture.has_idle_times
    lines = [line for line in capture.lines if line.time > _LEAST_SHARE * split.total and capture.cell is None]

    def row(line: Line) -> tuple[str, ...]:
        place, figures = line.place, [line.time, line.gpu_idle] if has_gpu else [line.time]
        where = f", line {place.line} of {place.file[-60:]}" if place.file else ""
        return words.shortened(place.function, 72) + where, *(duration(time / max(1, split.steps)) for time in figures)

    header = ("", "a step" if split.steps else "in all", *(["GPU idle"] if has_gpu else []))
    title = "Time by function" if capture.functions.lanes else "Time by annotation"
    return Table(title, header, tuple(map(row, lines[:_MOST_FUNCTIONS])))


def ranks(run: Ranks | None) -> tuple[Table, Table]:
    """The first rows, which have the stragglers, and the rest."""
    if run is None or len(run.read) < 2:
        return Table("", (), ()), Table("", (), ())
    late = {rank.number for rank in run.stragglers}
    parts = [part for part in PARTS if any(rank.split.share(part) >= _LEAST_SHARE for rank in run.read)]
    has_hosts = len({rank.host for rank in run.read}) > 1

    def row(rank: Rank) -> tuple[str, ...]:
        host = f" on {words.shortened(rank.host, 40)}" if has_hosts and rank.host else ""
        name = f"rank {rank.number}{host}{' (straggler)' if rank.number in late else ''}"
        return name, duration(rank.time), *(percent(rank.split.share(part)) for part in parts)

    by_interest = sorted(run.read, key=lambda rank: rank.number not in late)[:_MOST_RANKS]
    first, rest = (
        sorted(some, key=lambda rank: rank.number) for some in (by_interest[:_MOST_ROWS], by_interest[_MOST_ROWS:])
    )
    header = (
        "",
        "a step" if all(rank.split.steps for rank in run.read) else "time",
        *(_COLUMNS[part] for part in parts),
    )
    return Table("Ranks", header, tuple(map(row, first))), Table("Ranks, continued", header, tuple(map(row, rest)))
