"""Records the allocator's history for a while, and gives way if the user records it too."""

from __future__ import annotations

import inspect
import linecache
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from ipygpu.frameworks.base.allocations import History, Recording
from ipygpu.frameworks.torch.allocations import snapshots
from ipygpu.frameworks.torch.allocations.layers import LayerMarks
from ipygpu.frameworks.torch.allocations.stacks import Stacks
from ipygpu.system import collector, patches
from ipygpu.system.introspection import peek

MOST_EVENTS = 100_000
"""For each GPU. PyTorch then overwrites the oldest."""
_SWITCHES = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")
_USER_RECORDS = "PyTorch's memory history was already being recorded, and ipygpu left that recording alone."


def start() -> Recording | None:
    if not (peek("torch.version", "cuda") and peek("torch.cuda", "_lazy_call")):
        return None
    return TorchRecording()


class TorchRecording(Recording):
    def __init__(self) -> None:
        self._cuda = sys.modules["torch.cuda"]
        self._undo = ExitStack()
        self._marks = LayerMarks()
        self._has_layers = self._is_on = self._is_over = False
        self._snapshot: Any = None
        self._reason: str | None = None
        # Turning the history on would start CUDA, so this waits until the user's code does.
        self._cuda._lazy_call(self._begin)

    def _begin(self) -> None:
        if self._is_over:
            return
        try:
            self._reason = self._obstacle()
            if self._reason is None:
                self._turn_on()
        except (AttributeError, RuntimeError, TypeError) as error:  # it would make CUDA fail to start
            self._reason = f"PyTorch's memory history could not be recorded: {error}"

    def _obstacle(self) -> str | None:
        is_recording: Any = peek("torch._C", "_cuda_isHistoryEnabled")
        if is_recording is None:
            return "This release of PyTorch is too old to record its memory history safely."
        if self._cuda.get_allocator_backend() != "native":
            return "Only PyTorch's default allocator keeps a history, and this kernel uses another."
        return _USER_RECORDS if is_recording() else None

    def _turn_on(self) -> None:
        record = self._cuda.memory._record_memory_history
        self._has_layers = self._marks.start(self._undo)
        # The marks tell where each block is freed, at less cost than a stack does.
        context = "alloc" if self._has_layers else "all"
        options: dict[str, object] = {"context": context, "stacks": "python", "max_entries": MOST_EVENTS}
        if "skip_actions" in inspect.signature(record).parameters:
            options["skip_actions"] = ["free_completed"]
        record("all", **options)
        self._is_on = True
        for switch in _SWITCHES:
            patches.around(self._undo, sys.modules["torch._C"], switch, before=self._give_way)

    def _give_way(self, *_: object, **__: object) -> None:
        self._reason = _USER_RECORDS
        self._stop()

    def _stop(self) -> None:
        self._is_over = True
        self._undo.close()
        if self._is_on:
            self._is_on = False
            try:
                with suppress(RuntimeError):  # after a fault on the GPU
                    self._snapshot = self._cuda.memory._snapshot()
            finally:
                self._cuda.memory._record_memory_history(None)

    def is_running(self) -> bool:
        return self._is_on

    def finish(self) -> list[History]:
        with collector.paused():  # it would go over the snapshot's objects again and again
            self._stop()
            snapshot, self._snapshot = self._snapshot, None
            return self._read(snapshot) if snapshot else []

    def why_partial(self) -> str | None:
        return self._reason

    def _read(self, snapshot: Any) -> list[History]:
        traces = snapshot["device_traces"]
        overflowed = {f"cuda:{index}" for index, trace in enumerate(traces) if len(trace) >= MOST_EVENTS}
        histories = snapshots.read(snapshot, Stacks(linecache.getline), has_layers=self._has_layers)
        for history in histories:
            self._mark_weights(history)
        if self._reason:
            return [replace(history, is_whole=False) for history in histories]
        if overflowed:
            self._reason = f"The history keeps only the last {MOST_EVENTS:,} allocations and frees, and had more."
        return [replace(history, is_whole=history.device not in overflowed) for history in histories]

    def _mark_weights(self, history: History) -> None:
        weights = self._marks.weights
        for allocation in history.allocations:
            if allocation.origin is None or allocation.origin.phase in ("loading", "other"):
                is_float32 = weights.get((allocation.address, allocation.size))
                if is_float32 is not None:
                    allocation.known_as, allocation.is_float32 = "weights", is_float32
