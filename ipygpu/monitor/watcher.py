"""The kernel's sampler. It runs during cells and for a while after them, and updates the newest panel."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from ipygpu import session
from ipygpu.monitor import samples
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.visibility import Visibility

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell


class Output(Protocol):
    def update(self, paused: str | None) -> None:
        """Called for each new sample, and with a reason when no more will come for now."""

    def end(self, reason: str) -> None:
        """The last call."""


def start(*, demo: bool, quiet_after: float) -> Watcher:
    """Wake the session's watcher, or make it. A change between real and simulated readings replaces it."""
    current = session.current()
    watcher = current.watcher
    if watcher is None or watcher.sampler.demo != demo:
        if watcher:
            watcher.close()
        watcher = current.watcher = Watcher(current.shell, demo)
    watcher.quiet_after = quiet_after
    watcher.sampler.keep_sampling(math.inf if watcher.is_in_cell else quiet_after)
    return watcher


class Watcher:
    def __init__(self, shell: InteractiveShell | None, demo: bool) -> None:
        self.shell = shell
        self.sampler = Sampler(demo=demo, on_change=self._changed)
        self.quiet_after = 0.0
        self.cells: deque[dict[str, Any]] = deque(maxlen=1000)
        self._depth = 0
        self._output: Output | None = None
        self._drawing = threading.RLock()  # so that no update follows an output's end
        self._visibility = Visibility()
        session.current().add_listener(self)
        if shell:
            # No `post_run_cell` follows a start-up file, a button's callback or a silent request.
            running = getattr(shell.displayhook, "exec_result", None)
            if running and not running.info.silent:
                self.before_cell(running.info)

    @property
    def is_in_cell(self) -> bool:
        return bool(self.cells) and self.cells[-1]["end"] is None

    def show_on(self, output: Output | None) -> None:
        with self._drawing:
            earlier, self._output = self._output, output
            if earlier:
                earlier.end("Stopped: a newer panel has taken over." if output else "Stopped.")

    def close(self) -> None:
        self.sampler.stop()
        self._visibility.close()
        self.show_on(None)
        session.current().remove_listener(self)

    def sample(self) -> dict[str, Any]:
        name = "this kernel" if hasattr(self.shell, "kernel") else "this process"
        is_fresh = self.sampler.is_fresh
        sample = samples.to_dict(self.sampler.latest(), {os.getpid(): samples.Owner(name)})
        for device in sample["devices"]:
            device["visible"] = None if self.sampler.demo else self._visibility.may_use(device["uuid"])
        return sample | {"fresh": is_fresh}

    def before_cell(self, info: ExecutionInfo) -> None:
        self._depth += 1  # `%%capture` runs its body as a cell inside the real one
        if self._depth == 1:
            self.cells.append({"cell": None, "start": time.time(), "end": None})
        self.sampler.keep_sampling(math.inf)

    def after_cell(self, result: ExecutionResult | None) -> None:
        # Only a real cell is kept in the history, and an empty one ends without having begun.
        number = result.execution_count if result and result.info and result.info.store_history else None
        self._depth = 0 if number else max(0, self._depth - 1)
        if self._depth == 0 and self.is_in_cell:
            self.cells[-1] |= {"end": time.time(), "cell": number}
            self.sampler.keep_sampling(self.quiet_after)

    def _changed(self) -> None:
        # Each update counts as activity, so a panel that never paused would keep the kernel from being culled.
        paused = None if self.sampler.is_active else "Paused while the kernel is idle. It resumes with the next cell."
        with suppress(Exception), self._drawing:  # a closed output must not end the sampling
            if not paused and not self.sampler.demo and self.sampler.latest().gpus:
                self._visibility.refresh()
            if self._output:
                self._output.update(paused)
