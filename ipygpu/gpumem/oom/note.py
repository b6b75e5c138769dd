"""The note under an out-of-memory error."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ipygpu import session
from ipygpu.gpumem import DEFAULT_BUDGET
from ipygpu.gpumem.oom.errors import read_error

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipygpu.display.page import Page


class OutOfMemoryNote(NamedTuple):
    page: Page
    is_disguised: bool
    """The error did not itself say that memory ran out, so a fault in the set-up would explain it better."""


def explain(error: BaseException, shell: InteractiveShell | None) -> OutOfMemoryNote | None:
    # Any import could set off a garbage collection, which would destroy the evidence of earlier tracebacks.
    failed_cells = list(session.current().failed_cells)
    failure = read_error(error)
    if failure is None:
        return None
    from ipygpu.display.page import Mark, Page
    from ipygpu.gpumem.oom.causes import find_cause
    from ipygpu.gpumem.state import gather_state

    finding = find_cause(failure, gather_state(shell, DEFAULT_BUDGET))
    failed_cells.clear()
    if finding is None:
        return None
    headline = Mark("info", "ipygpu: why memory ran out. Run %gpumem to see all that holds it.")
    return OutOfMemoryNote(Page(headline, findings=(finding,)), is_disguised=failure.disguise is not None)
