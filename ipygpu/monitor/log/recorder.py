"""The thread that writes a kernel's log. With its own thread, a hung disk stops neither the panel nor a cell."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipygpu.monitor.log.writer import LogWriter

_BACKLOG = 600
_PATIENCE_SECONDS = 0.25
_HUNG_SECONDS = 5


class Recorder:
    def __init__(self, writer: LogWriter, latest: Callable[[], dict[str, Any]]) -> None:
        """`latest` gives the sample to log. It is also asked when none arrives, since the driver may have stalled."""
        self.path = writer.path
        self._writer, self._latest = writer, latest
        self._jobs: queue.Queue[Callable[[], None]] = queue.Queue(_BACKLOG)
        self._busy_since: float | None = None
        self._is_closed = False
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, daemon=True, name="ipygpu-log")
        self._thread.start()

    @property
    def problem(self) -> str | None:
        if (seconds := self._busy_seconds()) > _HUNG_SECONDS and self._jobs.qsize() > 1:
            return f"The log {self.path} can't be written: its disk has not answered for {seconds:.0f} s."
        return self._writer.problem

    def add_sample(self) -> None:
        sample = self._latest()
        self._submit(lambda: self._writer.write(sample))

    def add_cell_start(self, kernel: str, cell: int, *, simulated: bool) -> None:
        """A cell can crash, or take the interpreter's lock, before the next sample. So this is written first."""
        moment = time.time()
        self._submit(lambda: self._writer.write_cell_start(kernel, cell, moment, simulated=simulated))
        self.flush()

    def flush(self) -> None:
        """Wait briefly for what has been added."""
        if os.getpid() == self._pid and self._busy_seconds() < _PATIENCE_SECONDS:
            done = threading.Event()
            self._submit(done.set)
            done.wait(_PATIENCE_SECONDS)

    def close(self) -> None:
        self.flush()
        self._is_closed = True
        self._writer.close()
        if os.getpid() == self._pid:
            self._submit(lambda: None)  # to wake it
            self._thread.join(1)

    def _busy_seconds(self) -> float:
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def _submit(self, job: Callable[[], None]) -> None:
        if os.getpid() == self._pid:
            with suppress(queue.Full):
                self._jobs.put_nowait(job)

    def _run(self) -> None:
        while not self._is_closed:
            try:
                job = self._jobs.get(timeout=1)
            except queue.Empty:
                job = self._write_if_stalled
            self._busy_since = time.monotonic()
            with suppress(Exception):  # such as a MemoryError, just when the log is most wanted
                job()
            self._busy_since = None

    def _write_if_stalled(self) -> None:
        sample = self._latest()
        if sample["status"] == "stalled":
            self._writer.write(sample)
