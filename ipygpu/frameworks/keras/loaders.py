"""What Keras's `fit` is given to train on, and the advice for Keras's own kinds of input."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ipygpu.display import words
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import Marks
from ipygpu.system import patches
from ipygpu.system.introspection import is_a, peek

PY_DATASETS = "keras.src.trainers.data_adapters.py_dataset_adapter"
_PY_DATASET, _GENERATOR, _OTHER = "PyDataset", "generator", "other"
_PROCESSES = "multiprocessing"
_DEFAULT_BATCH_SIZE = 32
_STEPS_PER_CALL = 32


def describe(batches: Any, marks: Marks) -> Loader | None:
    py_dataset: Any = peek(PY_DATASETS, "PyDataset")
    if py_dataset is None or not is_a(batches, py_dataset):
        return None
    settings = vars(batches)  # its properties warn if the subclass skipped `super().__init__`
    features = [_PROCESSES] if settings.get("_use_multiprocessing") else []
    return Loader("keras", _PY_DATASET, marks.name_of(batches), workers=settings.get("_workers", 1), features=features)


def hook(undo: ExitStack, marks: Marks) -> None:
    kernel = os.getpid()
    start_worker: Callable[[int], None] | None = None

    def starting_worker(*_: object, **__: object) -> None:
        if start_worker and os.getpid() != kernel:  # a thread is sampled anyway
            start_worker(0)

    def iterating(_: object, *, x: object, batch_size: int | None, steps_per_execution: int, **others: object) -> None:
        nonlocal start_worker
        if "class_weight" not in others:  # it is for validation or prediction
            return
        loader = marks.describe(x)
        if loader is None and inspect.isgenerator(x):
            loader = Loader("keras", _GENERATOR)
        elif loader is None:
            is_arrays = hasattr(x, "shape") or isinstance(x, list | tuple | dict)
            loader = Loader("keras", _OTHER, batch_size=(batch_size or _DEFAULT_BATCH_SIZE) if is_arrays else None)
        loader.batches_per_step, loader.front_end, loader.model = steps_per_execution, "keras", marks.name_of(_model())
        marks.trains_on(loader)
        if _PROCESSES in loader.features:
            start_worker = marks.worker_start(None)

    patches.around(undo, sys.modules.get(PY_DATASETS), "init_pool_generator", before=starting_worker)
    patches.around(undo, peek("keras.src.trainers.epoch_iterator", "EpochIterator"), "__init__", before=iterating)


def _model() -> object:
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "fit")
    return next((frame.f_locals.get("self") for frame in callers), None)


def advise(slow: SlowInput) -> InputAdvice:
    loader, workers = slow.loader, max(2, slow.useful_workers)  # Keras starts no threads for one worker
    if loader and loader.kind == _GENERATOR:
        evidence = Evidence("loader", "it is a generator, which makes one batch at a time")
        options = f"workers={workers}, use_multiprocessing=True" if slow.is_plain_python else f"workers={workers}"
        text = f"Write the generator as a keras.utils.PyDataset with {options}, which makes several batches at once."
        return InputAdvice((evidence,), Fix(text))
    if loader is None or loader.kind != _PY_DATASET:
        return InputAdvice()
    needs_processes = slow.is_plain_python and _PROCESSES not in loader.features and slow.useful_workers > 1
    evidence = Evidence("loader", f"the PyDataset has {words.count(loader.workers, 'worker')}")
    if loader.workers >= workers and not needs_processes:
        return InputAdvice((evidence,))
    settings: dict[str, object] = {"workers": workers} if loader.workers < workers else {}
    text = "so that it makes several batches at once."
    if needs_processes:
        settings["use_multiprocessing"] = True
        text = "because threads can't run plain Python side by side."
    text = (
        f"Pass {words.listing(f'{name}={value}' for name, value in settings.items())} to PyDataset's __init__, {text}"
    )
    if loader.variable is None:
        return InputAdvice((evidence,), Fix(text))
    text += f" To change the `{loader.variable}` that you have, run this before you train:"
    commands = tuple(f"{loader.variable}.{name} = {value}" for name, value in settings.items())
    return InputAdvice((evidence,), Fix(text, commands))


def more_steps_per_call(loader: Loader, backend: str | None) -> Fix | None:
    if loader.batches_per_step != 1:
        return Fix("Each call already runs several steps. Use a larger batch.")
    if backend == "torch":  # it has no such setting
        return None
    text = (
        f"Use a larger batch, or pass steps_per_execution={_STEPS_PER_CALL} to compile, so that a call runs many steps."
    )
    if loader.model is None:
        return Fix(text)
    command = f"{loader.model}.steps_per_execution, {loader.model}.train_function = {_STEPS_PER_CALL}, None"
    return Fix(f"{text} To change the `{loader.model}` that you have, run this before you train:", (command,))
