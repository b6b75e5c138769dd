"""Several calls in a row, with no chance for another thread to run between them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress, starmap
from operator import methodcaller
from typing import Any

ROUNDING = 1e-9
"""Add it to a switch interval, which Python rounds down to microseconds."""
_DEFAULT_INTERVAL = 0.005


def chain(*calls: Callable[[], Any]) -> Callable[[], list[Any]]:
    """A function, good for one use, that makes these calls and returns their results.

    Python hands the GIL over only while it runs bytecode, or where a call releases it. So each call must be a built-in
    function, a `partial` of one, or another chain.
    """
    return partial(list, map(methodcaller("__call__"), calls))


def only_if(condition: Iterable[bool], call: Callable[[], object]) -> Callable[[], object]:
    """A step for a chain. When its turn comes, it makes the call if the first value of `condition` is true."""
    return partial(list, map(methodcaller("__call__"), compress([call], condition)))


def with_waiters_asleep(*calls: Callable[[], Any]) -> list[Any]:
    """Make a chain of calls under the default switch interval. With a short one, a waiting thread keeps waking."""
    before: list[float] = []
    save = partial(before.extend, starmap(sys.getswitchinterval, [()]))
    restore: Callable[[], object] = partial(list, map(sys.setswitchinterval, map(ROUNDING.__add__, before)))
    return chain(save, partial(sys.setswitchinterval, _DEFAULT_INTERVAL), *calls, restore)()[2:-1]
