"""What holds memory inside this kernel."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult

DEFAULT_BUDGET = 1.0

# A replaced traceback is part of a cycle, so it keeps its tensors until Python's next full collection.
failed_cells: weakref.WeakSet[ExecutionResult] = weakref.WeakSet()
