"""The note under an out-of-memory error."""

from __future__ import annotations

import gc
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ipygpu import session
from ipygpu.gpumem import DEFAULT_BUDGET
from ipygpu.gpumem.oom import garbage
from ipygpu.gpumem.oom.errors import find_in_chain

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipygpu.display.page import Page
    from ipygpu.frameworks.base.memory import Failure, Pool
    from ipygpu.gpumem.oom.incident import Incident
    from ipygpu.gpumem.peak.model import Peak


class OutOfMemoryNote(NamedTuple):
    page: Page
    is_disguised: bool
    """The error did not itself say that memory ran out, so a fault in the set-up would explain it better."""


def explain(error: BaseException, shell: InteractiveShell | None) -> OutOfMemoryNote | None:
    # Any import could set off a garbage collection, which would destroy the evidence of earlier tracebacks.
    failed_cells = list(session.current().failed_cells)
    before_release, recorded = garbage.take_reading(error), _take_recorded_peak(error)
    try:
        found = find_in_chain(error)
        return _note(_investigate(error, *found, before_release, shell), recorded) if found else None
    finally:
        failed_cells.clear()


def _take_recorded_peak(error: BaseException) -> Peak | None:
    recorded, session.current().failed_peak = session.current().failed_peak, None
    return recorded[1] if recorded and recorded[0] == id(error) else None


def _investigate(
    error: BaseException,
    failure: Failure,
    origin: BaseException,
    before_release: list[Pool],
    shell: InteractiveShell | None,
) -> Incident:
    from ipygpu.gpumem.oom.incident import build_incident
    from ipygpu.gpumem.oom.stack import read_stack
    from ipygpu.gpumem.state import gather_state

    pools = garbage.read_pools()
    collected = garbage.released(before_release, pools, was_traceback=True)
    state, calls = gather_state(shell, DEFAULT_BUDGET), read_stack(error, origin)
    incident = build_incident(failure, state, calls)
    if incident.account.bytes_of("unnamed") >= incident.least_gain:
        gc.collect()  # no search finds what nothing refers to, such as a deleted model that is part of a cycle
    collected += garbage.released(pools, garbage.read_pools(), was_traceback=False)
    return build_incident(failure, state, calls, collected)


def _note(incident: Incident, recorded: Peak | None) -> OutOfMemoryNote | None:
    from ipygpu.display.page import Mark, Page
    from ipygpu.gpumem.oom.causes import find_cause
    from ipygpu.gpumem.oom.estimate import estimate_peak
    from ipygpu.gpumem.oom.evidence import has_bar
    from ipygpu.gpumem.peak import views

    is_usable = recorded is not None and recorded.device == incident.failure.device and recorded.bytes > 0
    peak = recorded if is_usable else estimate_peak(incident)
    finding = find_cause(incident, peak)
    if finding is None:
        return None
    headline = Mark("info", "ipygpu: why memory ran out. Run %gpumem to see all that holds it.")
    page = Page(headline, findings=(finding,))
    if peak and has_bar(finding.code, peak):
        page = replace(page, subject=views.sentence(peak), shares=views.shares(peak))
    return OutOfMemoryNote(page, is_disguised=incident.failure.disguise is not None)
