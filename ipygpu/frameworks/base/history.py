"""Notes when each framework in this process is imported and starts, which it keeps no record of."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ipygpu import frameworks, session
from ipygpu.frameworks.base.variables import DEVICE_VARIABLES, NO_DEVICES
from ipygpu.system.already_loaded import already_loaded

if TYPE_CHECKING:
    from ipygpu.facts import Progress, Stage
    from ipygpu.frameworks.base.check import Checker


class CudaStart(NamedTuple):
    cell: int | None
    """None if it started while the extension was not loaded, or in code that has no cell number."""
    is_blocking: bool
    """Whether CUDA_LAUNCH_BLOCKING was on by the end of that cell."""


class History:
    """What has been seen of one framework."""

    def __init__(self) -> None:
        self.last_absent: float | None = None
        self._first_present: float | None = None
        self._settings_read: dict[str, str | None] = {}
        self._settings_maybe_read: dict[str, str | None] = {}

    def update(self, checker: Checker, now: float) -> Progress:
        progress = checker.progress()
        self._first_present = self._first_present or now
        read_at: dict[str, Stage] = dict.fromkeys(DEVICE_VARIABLES, "listed")
        for variable, stage in (*read_at.items(), *checker.read_once.items()):
            if progress.reached(stage):
                self._settings_read.setdefault(variable, os.environ.get(variable))
        # If an empty listing leaves no sign, a value that hid every GPU may have been read.
        is_unsure = checker.hides_empty_listing and progress.stage == "imported"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if is_unsure and visible in NO_DEVICES:
            self._settings_maybe_read["CUDA_VISIBLE_DEVICES"] = visible
        return replace(
            progress,
            settings_read=dict(self._settings_maybe_read if is_unsure else self._settings_read),
            imported_after=self.last_absent,
            imported_before=self._first_present,
        )


def observe() -> dict[str, Progress]:
    """Runs after every cell, so it imports nothing until a framework is there."""
    now, seen = time.time(), {}
    for name in frameworks.names():
        history = session.current().framework_histories.setdefault(name, History())
        if name not in sys.modules:
            history.last_absent = now
        elif checker := frameworks.get(name).checker():
            seen[name] = history.update(checker, now)
    return seen


def observe_cuda(cell: int | None) -> None:
    """The driver is asked, and not a framework, because any library can start CUDA for the whole process."""
    state = session.current()
    if state.cuda_start is not None or already_loaded("libcuda.so.1", "nvcuda.dll") is None:
        return
    from ipygpu.nvidia import libcuda  # only now, since this runs after every cell

    if libcuda.device_count() is not None:
        state.cuda_start = CudaStart(cell, os.environ.get("CUDA_LAUNCH_BLOCKING") == "1")
