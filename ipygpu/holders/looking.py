"""One `%gpumem` from start to end."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ipygpu.holders import freeing, scene, tracking
from ipygpu.holders.report import MemoryReport

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def running_shell() -> InteractiveShell | None:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def look(shell: InteractiveShell | None, budget: float, *, free: bool) -> MemoryReport:
    freed = freeing.free(shell, budget) if free else None
    return MemoryReport(scene.gather(shell, budget, tracking.assigning_cells()), freed, tracking.ledger())
