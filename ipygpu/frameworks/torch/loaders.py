"""PyTorch's DataLoader, also under the Hugging Face Trainer and Lightning: watching it, and advising on it."""

from __future__ import annotations

import multiprocessing
import re
import sys
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ipygpu.display import words
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import Marks
from ipygpu.system import patches
from ipygpu.system.introspection import is_a, peek

MODULE = "torch.utils.data.dataloader"
_PLAIN, _TRAINER, _LIGHTNING = "DataLoader", "Trainer", "Lightning"
_LIGHTNING_EVALUATION = "Lightning evaluation"
_LIGHTNING_LOOP = re.compile(r"(?:lightning\.pytorch|pytorch_lightning)\.loops\..*?([a-z]+)(?:_epoch)?_loop$")
_ITERABLE, _PERSISTENT, _NOT_FORKED = "iterable", "persistent workers", "not forked"
_HOW_TO_PASS = {
    _PLAIN: "Pass {} to the DataLoader",
    _TRAINER: "Pass dataloader_{} to TrainingArguments",
    _LIGHTNING: "Pass {} to the DataLoader that you give to fit, or that train_dataloader returns",
    _LIGHTNING_EVALUATION: "Pass {} to the DataLoader that Lightning evaluates or predicts on",
}


def describe(loader: Any, marks: Marks) -> Loader | None:
    data_loader: Any = peek(MODULE, "DataLoader")
    if data_loader is None or not is_a(loader, data_loader):
        return None
    context = loader.multiprocessing_context
    start_method = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
    features = {
        _ITERABLE: isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset),
        _PERSISTENT: loader.persistent_workers,
        _NOT_FORKED: (start_method or multiprocessing.get_all_start_methods()[0]) != "fork",  # the first is the default
    }
    batch_size = getattr(loader.batch_sampler, "batch_size", None)
    kind, owner = _owner(loader)
    return Loader(
        "torch",
        kind,
        marks.name_of(owner),
        workers=loader.num_workers,
        features=[name for name, is_present in features.items() if is_present],
        batch_size=batch_size if isinstance(batch_size, int) else None,
    )


def _owner(loader: object) -> tuple[str, object]:
    """The kind of loop that is running, and the object in which the user sets the number of workers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module == "transformers.trainer":
            return _TRAINER, frame.f_locals.get("self")
        if found := _LIGHTNING_LOOP.match(module):
            return _LIGHTNING_EVALUATION if found[1] in ("evaluation", "prediction") else _LIGHTNING, loader
    return _PLAIN, loader


def hook(undo: ExitStack, marks: Marks) -> None:
    sources: weakref.WeakKeyDictionary[object, Loader | None] = weakref.WeakKeyDictionary()

    def count_epoch(iterator: object, loader: object, *_: object, **__: object) -> None:
        sources[iterator] = source = marks.describe(loader)
        if source:
            source.epochs += 1

    @contextmanager
    def starting_workers(iterator: object, loader: Any, *_: object, **__: object) -> Iterator[None]:
        users_own, began = loader.worker_init_fn, time.perf_counter_ns()
        loader.worker_init_fn = marks.worker_start(users_own)
        try:
            yield
        finally:
            loader.worker_init_fn = users_own
        if source := sources.get(iterator):
            source.waited_ns += time.perf_counter_ns() - began

    @contextmanager
    def fetching(iterator: object) -> Iterator[None]:
        began = time.perf_counter_ns()
        yield
        if source := sources.get(iterator):
            source.batches += 1
            source.waited_ns += time.perf_counter_ns() - began

    with_workers = peek(MODULE, "_MultiProcessingDataLoaderIter")
    patches.around(undo, peek(MODULE, "_SingleProcessDataLoaderIter"), "__init__", before=count_epoch)
    patches.around(undo, with_workers, "_reset", before=count_epoch)
    patches.within(undo, with_workers, "__init__", starting_workers)
    patches.within(undo, peek(MODULE, "_BaseDataLoaderIter"), "__next__", fetching)


def advise(slow: SlowInput) -> InputAdvice:
    loader = slow.loader
    if loader is None or loader.kind not in _HOW_TO_PASS:  # a later release may have saved it
        return _advise_from_trace(slow)
    setting = "dataloader_num_workers" if loader.kind == _TRAINER else "num_workers"
    if loader.workers:
        evidence = (Evidence("loader", f"it already has {words.count(loader.workers, 'worker')}"),)
    else:
        evidence = (Evidence("loader", f"{setting} is 0, so the training thread loads each batch itself"),)
    if loader.workers and slow.are_workers_idle:
        return _advise_on_idle_workers(loader, evidence)
    # Each worker runs an IterableDataset from its start, so a second one would repeat the data.
    workers = 1 if _ITERABLE in loader.features else slow.useful_workers
    if loader.workers >= workers:
        return InputAdvice(evidence)
    return InputAdvice(evidence, _more_workers(loader, workers))


def _advise_from_trace(slow: SlowInput) -> InputAdvice:
    if any("_SingleProcess" in name for name in slow.op_names):
        evidence = Evidence("loader", "num_workers is 0, so the training thread loads each batch itself")
        return InputAdvice((evidence,), Fix("Set the DataLoader's num_workers, up to one for each free core."))
    if any("_MultiProcessing" in name for name in slow.op_names):
        return InputAdvice((Evidence("loader", "it already has workers"),))
    return InputAdvice()


def _advise_on_idle_workers(loader: Loader, evidence: tuple[Evidence, ...]) -> InputAdvice:
    evidence += (Evidence("workers", "for most of the wait, none of them is making a batch"),)
    if loader.epochs > 1 and _PERSISTENT not in loader.features:
        how = _HOW_TO_PASS[loader.kind].format("persistent_workers=True")
        return InputAdvice(evidence, Fix(f"The workers start again in each of {loader.epochs} epochs. {how}."))
    return InputAdvice(evidence, Fix("The time goes on starting the workers, or on passing their batches back."))


def _more_workers(loader: Loader, workers: int) -> Fix:
    text = f"{_HOW_TO_PASS[loader.kind].format(f'num_workers={workers}')}, so that other processes load the batches."
    if _ITERABLE in loader.features:
        text += " More than one would repeat an IterableDataset's data, unless it splits that among them."
    if _NOT_FORKED in loader.features:
        return Fix(f"{text} Here, a worker can't use what a notebook defines, so import your dataset from a .py file.")
    if loader.variable is None or _PERSISTENT in loader.features:  # workers that are running stay as they are
        return Fix(text)
    text += f" To change the `{loader.variable}` that you have, run this before you train:"
    if loader.kind == _TRAINER:
        return Fix(text, (f"{loader.variable}.args.dataloader_num_workers = {workers}",))
    if loader.workers:
        return Fix(text, (f"{loader.variable}.num_workers = {workers}",))
    return Fix(text, (f"{loader.variable}.num_workers, {loader.variable}.prefetch_factor = {workers}, 2",))
