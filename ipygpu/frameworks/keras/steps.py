"""Step marks for Keras's `fit`, on any backend, with no callback in the user's code."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

from ipygpu.system.introspection import peek

_END = object()


class Marks(Protocol):
    def begin(self, source: str, *, fetching: bool = False) -> None: ...
    def fetched(self) -> None: ...
    def waiting(self) -> AbstractContextManager[object]: ...
    def end(self, source: str) -> None: ...
    def rest(self, source: str) -> None: ...


def hook(marks: Marks, *, fetches_between_batches: bool) -> Callable[[], None]:
    """Returns the undo. TensorFlow fetches a batch within the step, and the other backends before it."""
    is_fetching = False

    def before_batch() -> None:
        nonlocal is_fetching
        if is_fetching:
            marks.fetched()
        else:
            marks.begin("keras")
        is_fetching = False

    def after_batch() -> None:
        nonlocal is_fetching
        marks.end("keras")
        is_fetching = fetches_between_batches
        if is_fetching:
            marks.begin("keras", fetching=True)

    def after_epoch() -> None:
        nonlocal is_fetching
        is_fetching = False
        marks.rest("keras")

    undo = ExitStack()
    lists = {sys.modules[name].callbacks.CallbackList for name in ("keras", "tf_keras") if name in sys.modules}
    for callbacks in lists:
        _wrap(undo, callbacks, "on_train_batch_begin", before=before_batch)
        _wrap(undo, callbacks, "on_train_batch_end", after=after_batch)
        for name in ("on_epoch_begin", "on_test_begin", "on_epoch_end"):
            _wrap(undo, callbacks, name, before=after_epoch)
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
            with marks.waiting():
                batch = next(batches, _END)
            if batch is _END:
                return
            yield batch

    undo.callback(setattr, owner, "_get_iterator", original)
    setattr(owner, "_get_iterator", lambda self: marked(iter(original(self))))  # noqa: B010 - its type is unknown


def _wrap(
    undo: ExitStack,
    owner: type,
    name: str,
    before: Callable[[], None] = lambda: None,
    after: Callable[[], None] = lambda: None,
) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        before()
        result = original(*arguments, **keywords)
        after()
        return result

    undo.callback(setattr, owner, name, original)
    setattr(owner, name, wrapper)
