"""The kernel's sampler. It runs during cells and for a while after them, and updates the newest panel and the log."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from ipygpu import session
from ipygpu.errors import IpygpuError
from ipygpu.monitor import samples
from ipygpu.monitor.log.recorder import Recorder
from ipygpu.monitor.log.writer import LogWriter
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.visibility import Visibility

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

_NO_LOG = "off"
_PAUSED = "Paused while the kernel is idle. It resumes with the next cell."


class Output(Protocol):
    def update(self, paused: str | None) -> None:
        """Called for each new sample, and with a reason when no more will come for now."""

    def end(self, reason: str) -> None:
        """The last call."""


def start(*, demo: bool, quiet_after: float, log: str | os.PathLike[str] | None = None) -> Watcher:
    """Wake the session's watcher, or make it. A change between real and simulated readings replaces it.

    Without `log`, a log that is being written goes on.
    """
    current = session.current()
    watcher = current.watcher
    if watcher:
        watcher.check_change(demo=demo, log=log)
    writer = None if log is None or log == _NO_LOG else LogWriter(log)  # first, so that a refusal changes nothing
    if watcher is None or watcher.sampler.demo != demo:
        if watcher:
            watcher.close()
        watcher = current.watcher = Watcher(current.shell, demo)
    if log is not None:
        watcher.log_to(writer)
    watcher.quiet_after = quiet_after
    watcher.stay_awake(math.inf if watcher.is_in_cell else quiet_after)
    return watcher


class Watcher:
    def __init__(self, shell: InteractiveShell | None, demo: bool) -> None:
        self.shell = shell
        self.sampler = Sampler(demo=demo, on_change=self._changed)
        self.quiet_after = 0.0
        self.cells: deque[dict[str, Any]] = deque(maxlen=1000)
        self._pid = os.getpid()
        self._log: Recorder | None = None
        self._awake_until = 0.0
        self._has_shown_pause = False
        self._shown_log_problem: str | None = None
        self._running_cell: int | None = None
        # IPython 9 advances its count before a cell, and earlier ones after it. Between cells they agree.
        self._next_cell: int | None = shell.execution_count if shell else None
        self._depth = 0
        self._output: Output | None = None
        self._drawing = threading.RLock()  # so that no update follows an output's end
        self._visibility = Visibility()
        session.current().add_listener(self)
        if shell:
            # No `post_run_cell` follows a start-up file, a button's callback or a silent request.
            running = getattr(shell.displayhook, "exec_result", None)
            if running and not running.info.silent:
                self._next_cell = running.execution_count
                self.before_cell(running.info)

    @property
    def is_in_cell(self) -> bool:
        return bool(self.cells) and self.cells[-1]["end"] is None

    @property
    def log_path(self) -> str | None:
        log = self._log
        return log.path if log else None

    @property
    def log_problem(self) -> str | None:
        """Why the log is not being written just now, as a sentence."""
        log = self._log
        return log.problem if log else None

    def check_change(self, *, demo: bool, log: str | os.PathLike[str] | None) -> None:
        """Raises IpygpuError where a log would silently end, or never begin."""
        if log is None and self._log and demo != self.sampler.demo:
            kind, advice = ("Real", "Leave out") if demo else ("Simulated", "Add")
            raise IpygpuError(
                f"{kind} readings are being logged to {self.log_path}, and this would end that. {advice} --demo "
                f'(demo=True), or stop the log with --log {_NO_LOG} (log="{_NO_LOG}").'
            )
        if log not in (None, _NO_LOG) and os.getpid() != self._pid:
            raise IpygpuError("A forked worker takes no samples. Start the log in its parent, which sees every GPU.")

    def log_to(self, writer: LogWriter | None) -> None:
        if writer and writer.path == self.log_path:
            return
        earlier, self._log = self._log, Recorder(writer, self._sample_to_log) if writer else None
        if earlier:
            earlier.close()
        self._log_cell_start()

    def flush_log(self) -> None:
        if log := self._log:
            if self.sampler.is_fresh:
                log.add_sample()
            log.flush()

    def stay_awake(self, seconds: float) -> None:
        """The panel pauses after that long. So does the sampler, unless there is a log."""
        self._awake_until = time.monotonic() + seconds
        self.sampler.keep_sampling(math.inf if self._log else seconds)

    def show_on(self, output: Output | None) -> None:
        with self._drawing:
            self._has_shown_pause = False
            earlier, self._output = self._output, output
            if earlier:
                earlier.end("Stopped: a newer panel has taken over." if output else "Stopped.")

    def close(self) -> None:
        self.sampler.stop()
        self.log_to(None)
        self._visibility.close()
        self.show_on(None)
        session.current().remove_listener(self)

    def sample(self) -> dict[str, Any]:
        name = "this kernel" if hasattr(self.shell, "kernel") else "this process"
        is_fresh = self.sampler.is_fresh
        sample = samples.to_dict(self.sampler.latest(), {os.getpid(): samples.Owner(name, cell=self._running_cell)})
        for device in sample["devices"]:
            device["visible"] = None if self.sampler.demo else self._visibility.may_use(device["uuid"])
        return sample | {"fresh": is_fresh}

    def before_cell(self, info: ExecutionInfo) -> None:
        self._depth += 1  # `%%capture` runs its body as a cell inside the real one
        if self._depth == 1:
            self.cells.append({"cell": None, "start": time.time(), "end": None})
            self._running_cell = self._next_cell if info.store_history else None
            self._log_cell_start()
        self.stay_awake(math.inf)

    def after_cell(self, result: ExecutionResult | None) -> None:
        # Only a real cell is kept in the history, and an empty one ends without having begun.
        number = result.execution_count if result and result.info and result.info.store_history else None
        self._depth = 0 if number else max(0, self._depth - 1)
        if self._depth == 0 and self.shell:
            self._running_cell, self._next_cell = None, self.shell.execution_count
        if self._depth == 0 and self.is_in_cell:
            self.cells[-1] |= {"end": time.time(), "cell": number}
            self.stay_awake(self.quiet_after)

    def _lasting_name(self) -> str:
        """What to call this process in a log, where "this kernel" would mean nothing."""
        if hasattr(self.shell, "kernel"):
            name = os.environ.get("JPY_SESSION_NAME") or "kernel"
        else:
            name = "ipython" if self.shell else getattr(sys.modules["__main__"], "__file__", None) or "python"
        return f"{os.path.basename(name)} ({self._pid})"

    def _sample_to_log(self) -> dict[str, Any]:
        owner = samples.Owner(self._lasting_name(), cell=self._running_cell)
        return samples.to_dict(self.sampler.latest(), {self._pid: owner}) | {"kernel": owner.name, "cell": owner.cell}

    def _log_cell_start(self) -> None:
        if self._log and self._running_cell is not None:
            self._log.add_cell_start(self._lasting_name(), self._running_cell, simulated=self.sampler.demo)

    def _changed(self) -> None:
        log = self._log
        if log and self.sampler.is_fresh:
            with suppress(Exception):  # nothing may end the sampling
                log.add_sample()
        # Each update counts as activity, so a panel that never paused would keep the kernel from being culled.
        is_paused = not self.sampler.is_active or (log is not None and time.monotonic() >= self._awake_until)
        with suppress(Exception), self._drawing:  # nor may a closed output
            if is_paused and self._has_shown_pause and self._shown_log_problem == self.log_problem:
                return
            self._has_shown_pause, self._shown_log_problem = is_paused, self.log_problem
            if not is_paused and not self.sampler.demo and self.sampler.latest().gpus:
                self._visibility.refresh()
            if self._output:
                self._output.update(_PAUSED if is_paused else None)
