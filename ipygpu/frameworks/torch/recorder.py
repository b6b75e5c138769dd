"""Recording with PyTorch's own profiler. Importing this imports PyTorch."""

from __future__ import annotations

import importlib
import os
import platform
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ipygpu.frameworks.base.profiler import UNFINISHED_MARK, AlreadyRunningError, EndStep, Recorder, Undo

torch = importlib.import_module("torch")


class TorchRecorder(Recorder):
    def start(self, folder: Path) -> None:
        if torch.autograd._profiler_enabled():
            raise AlreadyRunningError("its own stop() method")
        self._folder = folder / "plugins" / "profile" / time.strftime("%Y_%m_%d_%H_%M_%S")
        self._profiler = torch.profiler.profile(profile_memory=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*clears events at the end of each cycle")
            self._profiler.start()

    def stop(self) -> None:
        if not torch.autograd._profiler_enabled():  # stopping it now would crash the process
            raise RuntimeError("another profiler, started by the code itself, took its place.")
        self._profiler.stop()
        self._folder.mkdir(parents=True)
        self._profiler.export_chrome_trace(os.fspath(self._folder / f"{platform.node() or 'host'}.pt.trace.json"))
        del self._profiler

    def pending_work(self) -> Callable[[], object] | None:
        return torch.cuda.synchronize if self.uses_gpu() else None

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
            callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1))]
            if callers.count(callers[0]) > 1:  # one optimizer's step within another's, as by super().step()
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
