"""Keras marks the steps of `fit`, and leaves the recording and the advice to its backend."""

from __future__ import annotations

import sys

from ipygpu.frameworks.base.profiler import Profiler, StepMarks, Undo
from ipygpu.frameworks.keras import steps


class KerasProfiler(Profiler):
    other_modules = ("tf_keras",)

    def backend(self) -> str | None:
        keras = sys.modules.get("keras")
        return keras.backend.backend() if keras else None

    def hook_steps(self, marks: StepMarks, backend: Profiler) -> Undo:
        imported = [sys.modules[name] for name in ("keras", *self.other_modules) if name in sys.modules]
        return steps.hook(imported, marks, fetches_between_batches=not backend.fetches_batch_within_step)
