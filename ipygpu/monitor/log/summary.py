"""What is kept of a log as it is read: its lines, its runs, its cells and its faults."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ipygpu.errors import IpygpuError
from ipygpu.monitor.log.columns import CELL_START
from ipygpu.monitor.log.reader import Reader, Row
from ipygpu.monitor.log.series import Seconds, Series

_MOST_GPUS = 256


class Device(NamedTuple):
    is_simulated: bool
    host: str
    gpu: str


class Cell(NamedTuple):
    run: str
    kernel: str
    number: int


@dataclass
class Run:
    """The rows of one writer. A restarted kernel begins another run, so a crash is at the end of an earlier one."""

    first: int
    last: int
    last_sample: dict[object, Row] = field(default_factory=dict)
    sampled_at: int = 0
    last_cell_start: Row | None = None

    def add(self, row: Row, *, is_sample: bool) -> None:
        time = row.time
        if time > self.last:
            self.last = time
        elif time < self.first:
            self.first = time
        if not is_sample:
            earlier = self.last_cell_start
            if row.cell is not None and (earlier is None or (time, row.cell) > (earlier.time, earlier.cell or 0)):
                self.last_cell_start = row
        elif time >= self.sampled_at:
            if time > self.sampled_at:
                self.sampled_at, self.last_sample = time, {}
            self.last_sample[row.gpu or row.used] = row


@dataclass
class Fault:
    """The rows in which one GPU, or one host's driver, gave a reason in place of readings."""

    last: Row
    seconds: Seconds = field(default_factory=Seconds)


class Summary:
    def __init__(self, path: str) -> None:
        self.path = path
        self.gpus: defaultdict[Device, Series] = defaultdict(Series)
        self.hosts: defaultdict[str, Series] = defaultdict(Series)
        self.runs: dict[str, Run] = {}
        self.cells: dict[Cell, list[int]] = {}
        """The first and the last second at which each was seen running."""
        self.faults: dict[tuple[str, str, str], Fault] = {}
        self.notes: list[str] = []
        self._previous: Row | None = None

    @property
    def first(self) -> int:
        return min(run.first for run in self.runs.values())

    @property
    def last(self) -> int:
        return max(run.last for run in self.runs.values())

    def runs_in_order(self) -> list[Run]:
        return sorted(self.runs.values(), key=lambda run: (run.last, run.first))

    def faults_of(self, device: Device) -> list[Fault]:
        return [
            fault for (host, gpu, _), fault in self.faults.items() if host == device.host and gpu in ("", device.gpu)
        ]

    def add(self, row: Row) -> None:
        run = self.runs.get(row.run) or self.runs.setdefault(row.run, Run(row.time, row.time))
        # The second test is for a file that has lost the column `status`.
        is_sample = row.status != CELL_START and bool(row.status or row.gpu or row.host_used or row.used is not None)
        run.add(row, is_sample=is_sample)
        if row.cell is not None:
            self._add_cell(Cell(row.run, row.kernel, row.cell), row.time)
        if not is_sample:
            return
        previous, self._previous = self._previous, row
        if previous is None or (row.time, row.host_used, row.host) != (
            previous.time,
            previous.host_used,
            previous.host,
        ):
            self.hosts[row.host].add(row.host_used, row)
        if row.gpu or row.used is not None:
            self.gpus[Device(row.is_simulated, row.host, row.gpu)].add(row.used, row)
        if row.reason:
            fault = self.faults.get(key := (row.host, row.gpu, row.status)) or self.faults.setdefault(key, Fault(row))
            fault.seconds.add(row.time)
            if row.time > fault.last.time:
                fault.last = row
        if len(self.gpus) + len(self.hosts) > _MOST_GPUS:
            raise IpygpuError(
                f"{self.path} has more than {_MOST_GPUS} GPUs and hosts, which is too many for one chart."
            )

    def _add_cell(self, cell: Cell, time: int) -> None:
        span = self.cells.setdefault(cell, [time, time])
        if time > span[1]:
            span[1] = time
        elif time < span[0]:
            span[0] = time


def load(path: str) -> Summary:
    """Raises IpygpuError unless the file is a log with a sample in it."""
    reader = Reader(os.path.expanduser(path))
    summary = Summary(reader.path)
    for row in reader.rows():
        summary.add(row)
    summary.notes = list(reader.notes())
    if not summary.runs:
        raise IpygpuError(" ".join([f"{reader.path} has a log's header, but no samples.", *summary.notes]))
    return summary
