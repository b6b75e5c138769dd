"""Replacing a library's function for a while."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any


def within(undo: ExitStack, owner: object, name: str, context: Callable[..., AbstractContextManager[object]]) -> None:
    """Until `undo` closes, run each call inside `context`, which gets the call's arguments.

    It does nothing if this release of the library has no such function.
    """
    original = getattr(owner, "__dict__", {}).get(name)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        with context(*arguments, **keywords):
            return original(*arguments, **keywords)

    undo.callback(setattr, owner, name, original)
    setattr(owner, name, wrapper)


def around(
    undo: ExitStack,
    owner: object,
    name: str,
    before: Callable[..., None] = lambda *_, **__: None,
    after: Callable[[], None] = lambda: None,
) -> None:
    """`before` gets the call's arguments, and `after` runs if the call succeeds."""

    @contextmanager
    def context(*arguments: Any, **keywords: Any) -> Iterator[None]:
        with suppress(Exception):  # the library may have changed, and the user's call must still be made
            before(*arguments, **keywords)
        yield
        after()

    within(undo, owner, name, context)
