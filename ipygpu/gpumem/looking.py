"""One `%gpumem` from start to end."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ipygpu.gpumem import scene
from ipygpu.gpumem.report import MemoryReport

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def running_shell() -> InteractiveShell | None:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def look(shell: InteractiveShell | None, budget: float, *, free: bool) -> MemoryReport:
    freed = None
    if free:
        from ipygpu.gpumem import freeing

        freed = freeing.free(shell, budget)
    tracking = sys.modules.get("ipygpu.gpumem.tracking")  # there is no ledger until something has imported it
    cells, ledger = (tracking.assigning_cells(), tracking.ledger()) if tracking else (None, None)
    return MemoryReport(scene.gather(shell, budget, cells), freed, ledger)
