"""All that ipygpu keeps between commands, and its one pair of hooks around IPython's cells."""

from __future__ import annotations

import functools
import sys
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

    from ipygpu.doctor.diagnosis import Diagnosis
    from ipygpu.doctor.gather.shell import KeptAnswer
    from ipygpu.frameworks.base.history import CudaStart, History
    from ipygpu.frameworks.base.memory import Pool
    from ipygpu.gpumem.offloading.loan import Loan
    from ipygpu.gpumem.peak.model import Peak
    from ipygpu.gpumem.tracking.tracker import Tracker
    from ipygpu.monitor.watcher import Watcher
    from ipygpu.picking.this_process import LastPick
    from ipygpu.profiling.record.capture import Capture
    from ipygpu.profiling.reruns import ProfiledCell
    from ipygpu.profiling.result import Profile
    from ipygpu.profiling.tensorboard.server import TensorBoardServer


class CellListener(Protocol):
    def before_cell(self, info: ExecutionInfo) -> None: ...

    def after_cell(self, result: ExecutionResult | None) -> None: ...


class Session:
    """The features make what is kept here. A script has a session too, in which no cell ever runs."""

    def __init__(self) -> None:
        self._listeners: list[CellListener] = []
        self._hooked_shell: InteractiveShell | None = None

        # For the check and the repair.
        self.framework_histories: dict[str, History] = {}
        self.shell_answers: dict[object, KeptAnswer] = {}
        self.preloaded: list[str] = []
        """The libraries that a repair has loaded into this process, in order."""

        # For the notes under errors.
        self.cuda_start: CudaStart | None = None
        self.has_gpu_faulted = False
        """After a fault on the GPU, every later use of CUDA fails with the same error."""

        # For %gpuwatch.
        self.watcher: Watcher | None = None

        # For %gpupick.
        self.last_pick: LastPick | None = None
        """It has the GPUs that were allowed before the pick narrowed them, so `%unload_ext` keeps it."""

        # For %gpumem.
        self.tracker: Tracker | None = None
        self.failed_cells: weakref.WeakSet[ExecutionResult] = weakref.WeakSet()
        """A replaced traceback is part of a cycle, so it keeps its tensors until Python's next full collection."""
        self.watched_cells: weakref.WeakSet[ExecutionResult] = weakref.WeakSet()
        """The failed cells at whose collection the allocators are read."""
        self.pools_at_errors: dict[int, list[Pool]] = {}
        """Those readings, by the `id` of the error that was then waiting for its note."""
        self.failed_peak: tuple[int, Peak] | None = None
        """The `id` of the error that last ended a `%%gpumem` cell, and that cell's peak, for the error's note."""
        self.loan: Loan | None = None
        """What is offloaded. It is the only way back, so `%unload_ext` keeps it."""

        # For %%gpuprofile.
        self.capture: Capture | None = None
        """The one that is running."""
        self.last_profile: Profile | None = None
        self.profiled_cells: list[ProfiledCell] = []
        self.tensorboard: TensorBoardServer | None = None
        self.profiler_diagnoses: dict[str, Diagnosis] = {}
        """By framework, the check that found nothing in its profiler's way."""
        self.warned_about_cupti: set[str] = set()

    @property
    def shell(self) -> InteractiveShell | None:
        ipython = sys.modules.get("IPython")
        return ipython.get_ipython() if ipython else None

    def cell_of(self, file: str) -> int | None:
        """The number of the cell whose code has this file name."""
        numbers: dict[str, int] = getattr(getattr(self.shell, "compile", None), "_filename_map", {})
        return numbers.get(file)

    def add_listener(self, listener: CellListener) -> None:
        self._listeners.append(listener)
        if self._hooked_shell is None and (shell := self.shell):
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)
            self._hooked_shell = shell

    def remove_listener(self, listener: CellListener) -> None:
        self._listeners.remove(listener)
        if self._hooked_shell and not self._listeners:
            self._hooked_shell.events.unregister("pre_run_cell", self._before_cell)
            self._hooked_shell.events.unregister("post_run_cell", self._after_cell)
            self._hooked_shell = None

    def close(self) -> None:
        """End every thread and child, for `%unload_ext`. What is known of this process stays true, and is kept."""
        running = self.watcher, self.tracker, self.tensorboard
        self.watcher = self.tracker = self.tensorboard = self.last_profile = None
        for part in running:
            if part is not None:
                part.close()

    def _before_cell(self, info: ExecutionInfo) -> None:
        for listener in tuple(self._listeners):
            with suppress(Exception):  # no traceback of ours under the user's cell
                listener.before_cell(info)

    def _after_cell(self, result: ExecutionResult | None) -> None:
        if result and result.error_in_exec is not None:
            self.failed_cells.add(result)
        for listener in tuple(self._listeners):
            with suppress(Exception):
                listener.after_cell(result)


@functools.cache
def current() -> Session:
    """A process has one IPython shell at most, and so one session."""
    return Session()
