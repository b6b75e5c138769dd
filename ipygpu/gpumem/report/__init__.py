"""`%gpumem`: a `result` with its `advice` and its `tables`."""

from __future__ import annotations

from ipygpu import session
from ipygpu.gpumem.report.result import MemoryReport
from ipygpu.gpumem.state import gather_state


def memory_report(budget: float, *, free: bool) -> MemoryReport:
    shell, tracker = session.current().shell, session.current().tracker
    freed = None
    if free:
        from ipygpu.gpumem import freeing

        freed = freeing.free(shell, budget)
    if tracker is None:
        return MemoryReport(gather_state(shell, budget), freed)
    return MemoryReport(gather_state(shell, budget, tracker.assigning_cells()), freed, tracker.ledger())
