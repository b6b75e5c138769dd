"""Measures the memory that was held at a failure by objects which Python then collects.

IPython drops the previous traceback when a cell fails, and showing the new one often sets off a collection. So the
cause of running out can be gone before the note looks. Keeping it alive instead would cost the user that memory.
"""

from __future__ import annotations

import sys
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ipygpu import session
from ipygpu.gpumem.oom.errors import read_error

if TYPE_CHECKING:
    from ipygpu.frameworks.base.memory import Pool


class Collected(NamedTuple):
    device: str
    bytes: int
    was_traceback: bool


def watch_failed_cells() -> None:
    """Call it after a cell has failed. A cell's result and its traceback refer to each other, so they go together."""
    current = session.current()
    for result in list(current.failed_cells):
        if result not in current.watched_cells:
            current.watched_cells.add(result)
            weakref.finalize(result, _read_before_release).atexit = False


def _read_before_release() -> None:
    """Python calls this before it takes a cycle apart."""
    with suppress(Exception):
        explained = [result.error_in_exec for result in list(session.current().watched_cells)]
        for error in (sys.exc_info()[1], vars(sys).get("last_value")):
            if error is not None and not any(error is old for old in explained) and read_error(error):
                session.current().pools_at_errors.setdefault(id(error), read_pools())
                return


def take_reading(error: BaseException) -> list[Pool]:
    """The allocators' figures from just before an earlier traceback went, if one went after this error was raised."""
    readings, session.current().pools_at_errors = session.current().pools_at_errors, {}
    return readings.get(id(error), [])


def read_pools() -> list[Pool]:
    from ipygpu.gpumem import allocators  # most errors never get this far

    return allocators.pools()


def released(before: list[Pool], after: list[Pool], *, was_traceback: bool) -> list[Collected]:
    left = {(pool.framework, pool.device): pool.in_use for pool in after}
    changes = ((pool.device, pool.in_use - left.get((pool.framework, pool.device), pool.in_use)) for pool in before)
    return [Collected(device, change, was_traceback) for device, change in changes if change > 0]
