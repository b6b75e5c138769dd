"""Step marks for Keras's `fit`, on any backend, with no callback in the user's code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from types import ModuleType

from ipygpu.frameworks.base.profiler import Marks, StepSource, Undo
from ipygpu.system import patches
from ipygpu.system.introspection import peek

_END = object()


def hook(keras_modules: Iterable[ModuleType], marks: Marks, *, fetches_between_batches: bool) -> Undo:
    """With `fetches_between_batches`, a step begins as the one before it ends, so that it includes the fetch."""
    is_fetching = False

    def before_batch(*_: object, **__: object) -> None:
        nonlocal is_fetching
        if is_fetching:
            marks.batch_fetched()
        else:
            marks.begin_step(StepSource.FRONT_END)
        is_fetching = False

    def after_batch() -> None:
        nonlocal is_fetching
        marks.end_step(StepSource.FRONT_END)
        is_fetching = fetches_between_batches
        if is_fetching:
            marks.begin_step(StepSource.FRONT_END, fetching=True)

    def between_loops(*_: object, **__: object) -> None:
        nonlocal is_fetching
        is_fetching = False
        marks.end_loop(StepSource.FRONT_END)

    undo = ExitStack()
    for callbacks in {keras.callbacks.CallbackList for keras in keras_modules}:
        patches.around(undo, callbacks, "on_train_batch_begin", before=before_batch)
        patches.around(undo, callbacks, "on_train_batch_end", after=after_batch)
        for name in ("on_epoch_begin", "on_test_begin", "on_epoch_end"):
            patches.around(undo, callbacks, name, before=between_loops)
    _mark_fetches_on_jax(undo, marks)
    return undo.close


def _mark_fetches_on_jax(undo: ExitStack, marks: Marks) -> None:
    """There, newer Keras fetches inside the step, in Python, which JAX's profiler does not see."""
    owner = peek("keras.src.backend.jax.trainer", "JAXEpochIterator")
    original = getattr(owner, "_get_iterator", None)
    if original is None:
        return

    def marked(batches: Iterator[object]) -> Iterator[object]:
        while True:
            with marks.waiting_for_input():
                batch = next(batches, _END)
            if batch is _END:
                return
            yield batch

    undo.callback(setattr, owner, "_get_iterator", original)
    setattr(owner, "_get_iterator", lambda self: marked(iter(original(self))))  # noqa: B010 - its type is unknown
