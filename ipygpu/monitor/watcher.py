"""The one sampler of this process: awake around cells, and feeding the newest panel."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipygpu.doctor.facts import driver, subjects
from ipygpu.monitor import samples
from ipygpu.monitor.sampler import Sampler
from ipygpu.system.children import Children

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Listener = Callable[[str | None], None]
"""Called for each new sample, and with a reason when no more will come for now."""

_current: Watcher | None = None


def watcher(shell: InteractiveShell | None, *, demo: bool, quiet_after: float) -> Watcher:
    global _current  # noqa: PLW0603 - one thread for the process is the point
    if _current is None or _current.sampler.demo != demo:
        close()
        _current = Watcher(shell, demo)
    _current.quiet_after = quiet_after
    is_in_cell = bool(_current.cells) and _current.cells[-1]["end"] is None
    _current.sampler.keep_sampling(math.inf if is_in_cell else quiet_after)
    return _current


def close() -> None:
    global _current  # noqa: PLW0603
    if _current:
        _current.close()
        _current = None


class Watcher:
    def __init__(self, shell: InteractiveShell | None, demo: bool) -> None:
        self.shell = shell
        self.sampler = Sampler(demo=demo, on_change=self._changed)
        self.quiet_after = 0.0
        self.cells: deque[dict[str, Any]] = deque(maxlen=1000)
        self._depth = 0
        self._listener: Listener | None = None
        self._visible: tuple[object, set[str | None] | None] = (None, None)
        if shell:
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)
            self._before_cell()  # the one that is running now

    def listen(self, listener: Listener | None) -> None:
        earlier, self._listener = self._listener, listener
        if earlier:
            earlier("Stopped: a newer panel has taken over." if listener else "Stopped.")

    def close(self) -> None:
        self.sampler.stop()
        self.listen(None)
        if self.shell:
            self.shell.events.unregister("pre_run_cell", self._before_cell)
            self.shell.events.unregister("post_run_cell", self._after_cell)

    def sample(self) -> dict[str, Any]:
        name = "this kernel" if hasattr(self.shell, "kernel") else "this process"
        sample = samples.to_dict(self.sampler.latest(), {os.getpid(): samples.Owner(name)})
        for device in sample["devices"]:
            device["visible"] = None if self.sampler.demo else self._may_use(device["uuid"])
        return sample

    def _may_use(self, uuid: str) -> bool | None:
        value = os.environ.get("CUDA_VISIBLE_DEVICES")
        if uuid.startswith("MIG-"):  # unless they are named, CUDA picks among the instances
            return uuid in value if value and "MIG-" in value else None
        asked, uuids = self._visible
        return True if value is None else uuid in uuids if uuids is not None and asked == _selection() else None

    def _before_cell(self, _info: object = None) -> None:
        self._depth += 1  # `%%capture` runs its body as a cell inside the real one
        if self._depth == 1:
            self.cells.append({"cell": None, "start": time.time(), "end": None})
        self.sampler.keep_sampling(math.inf)

    def _after_cell(self, result: Any = None) -> None:
        # Only a real cell has a number, and an empty one ends without having begun.
        number = getattr(result, "execution_count", None)
        self._depth = 0 if number else max(0, self._depth - 1)
        if self._depth == 0 and self.cells[-1]["end"] is None:
            self.cells[-1] |= {"end": time.time(), "cell": number}
            self.sampler.keep_sampling(self.quiet_after)

    def _changed(self) -> None:
        # Each update counts as activity, so a panel that never paused would keep the kernel from being culled.
        paused = None if self.sampler.is_active else "Paused while the kernel is idle. It resumes with the next cell."
        with suppress(Exception):  # a closed output must not end the sampling
            if self._listener:
                self._listener(paused)
            self._ask_which_are_visible()

    def _ask_which_are_visible(self) -> None:
        """CUDA numbers devices in its own order, so only CUDA can say what the variable means."""
        selection = _selection()
        if selection[0] is not None and selection != self._visible[0] and not self.sampler.demo:
            self._visible = selection, None
            with Children() as children:
                answer = driver.ask("cuda", subjects.this_process(), children, timeout=10)
            self._visible = selection, {device.uuid for device in answer.devices}


def _selection() -> tuple[str | None, str | None]:
    return os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")
