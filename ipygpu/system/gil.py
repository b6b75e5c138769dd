"""Several calls in a row, with no chance for another thread to run between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any


def chain(*calls: Callable[[], Any]) -> Callable[[], list[Any]]:
    """A function, good for one use, that makes these calls and returns their results.

    Python hands the GIL over only while it runs bytecode, or where a call releases it. So each call must be a built-in
    function, a `partial` of one, or another chain.
    """
    return partial(list, map(methodcaller("__call__"), calls))
