"""Keras marks the steps of `fit` and knows its own kinds of input. It leaves the recording to its backend."""

from __future__ import annotations

import sys
from contextlib import ExitStack

from ipygpu.findings import Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import Activity, Marks, Profiler, Undo
from ipygpu.frameworks.keras import loaders, steps

_ACTIVITIES = {
    ("keras.src.trainers.epoch_iterator", "__next__"): Activity.INPUT,
    (steps.__name__, "marked"): Activity.INPUT,
}


class KerasProfiler(Profiler):
    other_modules = ("tf_keras",)
    activities = _ACTIVITIES
    loading_frames = ((loaders.PY_DATASETS, "get_index"),)

    def backend(self) -> str | None:
        keras = sys.modules.get("keras")
        return keras.backend.backend() if keras else None

    def hook(self, marks: Marks, backend: Profiler) -> Undo:
        imported = [sys.modules[name] for name in ("keras", *self.other_modules) if name in sys.modules]
        undo = ExitStack()
        undo.callback(steps.hook(imported, marks, fetches_between_batches=not backend.fetches_batch_within_step))
        loaders.hook(undo, marks)
        return undo.close

    def describe(self, batches: object, marks: Marks) -> Loader | None:
        return loaders.describe(batches, marks)

    def advise_on_input(self, slow: SlowInput) -> InputAdvice:
        return loaders.advise(slow)

    def advise_on_overhead(self, loader: Loader, backend: str | None) -> Fix | None:
        return loaders.more_steps_per_call(loader, backend)
