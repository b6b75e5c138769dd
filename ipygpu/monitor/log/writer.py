"""Appends samples to a log. `ipygpu watch` imports it, so it must import nothing heavy."""

from __future__ import annotations

import csv
import io
import os
import time
from collections.abc import Callable
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.monitor.log import appending, rows
from ipygpu.monitor.log.columns import COLUMNS


class LogWriter:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises IpygpuError if the file can't be used."""
        self.problem: str | None = None
        """Why the last write failed. The next one that succeeds clears it."""
        self._pid = os.getpid()
        self._run = f"run-{os.urandom(4).hex()}"  # a container can give each run the same PID
        self._is_closed = False
        self._last_sample: object = None
        self.path = os.fspath(path)
        if not self.path:
            raise IpygpuError("The log needs a file's name, such as gpu.csv.")
        try:
            self.path = os.path.abspath(os.path.expanduser(self.path))  # so that a later `%cd` does not move it
            appending.append(self.path, b"")
        except (OSError, ValueError) as error:
            raise IpygpuError(self._sentence(error)) from None

    def write(self, sample: dict[str, Any]) -> None:
        """Takes the form of `samples.to_dict`, and never raises. A repeat of the last sample is ignored."""
        self._append(lambda: self._new_rows(sample))

    def write_cell_start(self, kernel: str, cell: int, moment: float, *, simulated: bool) -> None:
        self._append(lambda: [rows.of_cell_start(kernel, cell, moment, simulated=simulated)])

    def close(self) -> None:
        self._is_closed = True

    def _new_rows(self, sample: dict[str, Any]) -> list[rows.Row]:
        # A stalled sample keeps the time of the last answer, but each second of the stall is news.
        moment = int(time.time()) if sample["status"] == "stalled" else sample["time"]
        if sample["status"] == "starting" or self._last_sample == (sample["status"], moment):
            return []
        self._last_sample = sample["status"], moment
        return rows.of_sample(sample, moment)

    def _append(self, make_rows: Callable[[], list[rows.Row]]) -> None:
        if self._is_closed or os.getpid() != self._pid:  # a forked worker inherits the writer
            return
        try:
            if new_rows := make_rows():
                lines = io.StringIO()
                csv.DictWriter(lines, COLUMNS, lineterminator="\n").writerows(
                    row | {"run": self._run} for row in new_rows
                )
                appending.append(self.path, lines.getvalue().encode())
                self.problem = None
        except Exception as error:  # noqa: BLE001 - shown to the user, and tried again with the next sample
            self.problem = self._sentence(error)

    def _sentence(self, error: Exception) -> str:
        if isinstance(error, IpygpuError):
            return str(error)
        if isinstance(error, FileNotFoundError):
            cause = "its folder does not exist"
        else:
            cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        return f"The log {self.path} can't be written: {cause}."
