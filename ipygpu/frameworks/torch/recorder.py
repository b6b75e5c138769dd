"""Recording with PyTorch's own profiler. Importing this imports PyTorch."""

from __future__ import annotations

import importlib
import json
import os
import platform
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from ipygpu.frameworks.base.profiler import UNFINISHED_MARK, AlreadyRunningError, EndStep, Recorder, Undo

torch = importlib.import_module("torch")
# These call back into Python while they have the thread's profiler state set aside, or while they trace its frames.
_HOLDS_THREAD_STATE = re.compile(
    r"torch\.(autograd\.(?!grad_mode)|autograd$|_dynamo|_inductor|_functorch|_ops|jit|optim)"
)
_MOST_FRAMES_BETWEEN_STEPS = 12
_SETS_THE_GROUP = "_update_default_pg"


def _is_reentered(frame: FrameType) -> bool:
    """It runs in every step. `traceback.walk_stack` works out line numbers, which takes far longer."""
    code, caller = frame.f_code, frame.f_back
    for _ in range(_MOST_FRAMES_BETWEEN_STEPS):
        if caller is None or caller.f_code is code:
            return caller is not None
        caller = caller.f_back
    return False


class _RankWatch:
    """PyTorch notes the rank only as its profiler starts. The code may create its group later, and destroy it too."""

    def __init__(self) -> None:
        self.info: dict[str, int] | None = None
        self._names: dict[str, Any] = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "__dict__", {})
        self._original: Any = self._names.get(_SETS_THE_GROUP)
        if self._original:
            self._names[_SETS_THE_GROUP] = self._update

    def _update(self, group: Any) -> None:
        self._original(group)
        with suppress(AttributeError, RuntimeError):  # destroying it sets None
            self.info = {"rank": group.rank(), "world_size": group.size()}

    def close(self) -> None:
        if self._names.get(_SETS_THE_GROUP) == self._update:
            self._names[_SETS_THE_GROUP] = self._original


class TorchRecorder(Recorder):
    _file: Path | None = None

    def start(self, folder: Path) -> None:
        if torch.autograd._profiler_enabled():
            raise AlreadyRunningError("its own stop() method")
        self._folder = folder / "plugins" / "profile" / time.strftime("%Y_%m_%d_%H_%M_%S")
        self._profiler = torch.profiler.profile(profile_memory=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*clears events at the end of each cycle")
            self._profiler.start()
        self._rank = _RankWatch()

    def stop(self) -> None:
        self._rank.close()
        if not torch.autograd._profiler_enabled():  # stopping it now would crash the process
            raise RuntimeError("another profiler, started by the code itself, took its place.")
        try:
            if self._rank.info:
                self._profiler.add_metadata_json("distributedInfo", json.dumps(self._rank.info))
            self._profiler.stop()
            self._folder.mkdir(parents=True)
            self._file = self._folder / f"{platform.node() or 'host'}.pt.trace.json"
            self._profiler.export_chrome_trace(os.fspath(self._file))
        finally:
            self._profiler.profiler = None  # it has the events, and its owner is in a reference cycle

    def can_stop_in(self, frame: FrameType) -> bool:
        callers = (str(caller.f_globals.get("__name__")) for caller, _ in traceback.walk_stack(frame))
        innermost = next(callers)
        return innermost != "torch.autograd.profiler" and not any(map(_HOLDS_THREAD_STATE.match, callers))

    def can_start_again(self, *, is_between_steps: bool) -> bool:
        """A `record_function` block that began under one profiler, and ends under another, crashes the process.

        A DataLoader's block has ended by the time that a step begins.
        """
        if self._file is None or not self._file.exists():
            return False
        trace = self._file.read_bytes()
        starts = (trace.rfind(b'"name":', 0, found.start()) for found in re.finditer(rb'"finished": ?false', trace))
        beginnings = {trace[start : start + 20] for start in starts}
        return all(b"[memory]" in text or (is_between_steps and b"enumerate(" in text) for text in beginnings)

    def pending_work(self) -> Callable[[], object] | None:
        if not self.uses_gpu():
            return None
        # Waiting for a GPU that has no context would make one there, which takes hundreds of megabytes.
        used = list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
        return lambda: [torch.cuda.synchronize(device) for device in used]

    def begin_step(self, number: int) -> EndStep:
        annotation = self.annotate(f"ProfilerStep#{number}")
        annotation.__enter__()

        def end(is_finished: bool) -> None:
            if not is_finished:
                with self.annotate(UNFINISHED_MARK):
                    pass
            annotation.__exit__(None, None, None)

        return end

    def annotate(self, name: str) -> AbstractContextManager[object]:
        annotation: AbstractContextManager[object] = torch.profiler.record_function(name)
        return annotation

    def watch_optimizers(self, on_step: Callable[[], None]) -> Undo:
        register = getattr(importlib.import_module("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
        if register is None:  # before PyTorch 2
            return lambda: None
        leader: int | None = None
        since_leader: set[int] = set()
        is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

        def after_step(optimizer: object, *_: object) -> None:
            """A GAN has two optimizers and one step. The first leads, until another steps twice without it."""
            nonlocal leader
            if is_compiling() or (self.uses_gpu() and torch.cuda.is_current_stream_capturing()):
                return
            if _is_reentered(sys._getframe(1)):  # one optimizer's step within another's, as by super().step()
                return
            if leader in (None, id(optimizer)) or id(optimizer) in since_leader:
                leader = id(optimizer)
                since_leader.clear()
                on_step()
            else:
                since_leader.add(id(optimizer))

        undo: Undo = register(after_step).remove
        return undo

    def uses_gpu(self) -> bool:
        return bool(torch.cuda.is_initialized())
