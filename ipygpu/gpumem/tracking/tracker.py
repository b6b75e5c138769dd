"""`%gpumem --track`: measures every cell for the ledger. It never searches for tensors or asks the driver."""

from __future__ import annotations

import re
from collections import deque
from typing import TYPE_CHECKING

from ipygpu import session
from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.gpumem.tracking.entries import Entry, find_growth
from ipygpu.gpumem.tracking.ledger import MemoryLedger
from ipygpu.gpumem.tracking.meters import UsageSampler

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

_KEPT_CELLS = 1000
_REPORT_ONLY_CELL = re.compile(r"\s*%gpumem(?![^\n]*--free)[^\n]*\s*")


def start(shell: InteractiveShell) -> MemoryLedger:
    """Start tracking, unless it is on already, and give the ledger so far."""
    current = session.current()
    if current.tracker is None:
        current.tracker = Tracker(shell)
    return current.tracker.ledger()


def stop() -> MemoryLedger | None:
    """End tracking and give the final ledger, or None if tracking was not on."""
    current = session.current()
    tracker, current.tracker = current.tracker, None
    if tracker is None:
        return None
    tracker.close()
    return MemoryLedger(tracker.entries, is_tracking=False)


class Tracker:
    def __init__(self, shell: InteractiveShell) -> None:
        self.entries: deque[Entry] = deque(maxlen=_KEPT_CELLS)
        self._shell = shell
        self._sampler = UsageSampler()
        self._running_source: str | None = None
        self._warned_sources: set[str] = set()
        self._variable_ids = self._read_variable_ids()
        self._assigning_cells: dict[str, int] = {}
        session.current().add_listener(self)

    def close(self) -> None:
        session.current().remove_listener(self)
        self._sampler.close()

    def ledger(self) -> MemoryLedger:
        return MemoryLedger(self.entries, is_tracking=True)

    def assigning_cells(self) -> dict[str, int]:
        """For each variable, the tracked cell that last assigned it."""
        now = self._read_variable_ids()  # the running cell may have assigned some again
        return {
            name: cell for name, cell in self._assigning_cells.items() if now.get(name) == self._variable_ids.get(name)
        }

    def before_cell(self, info: ExecutionInfo) -> None:
        # `%%capture` runs its body as a cell inside the real one.
        if self._running_source is None and not _REPORT_ONLY_CELL.fullmatch(info.raw_cell or ""):
            self._sampler.begin()
            self._running_source = info.raw_cell

    def after_cell(self, result: ExecutionResult | None) -> None:
        source = self._running_source
        if source is None or (result and result.info and result.info.raw_cell != source):
            return
        self._running_source = None
        cell = result.execution_count if result else None
        self.entries.append(Entry(cell, source, self._sampler.finish()))
        self._note_assignments(cell)
        self._warn_of_growth(source)

    def _read_variable_ids(self) -> dict[str, int]:
        variables = dict(self._shell.user_ns)
        return dict(zip(variables, map(id, variables.values()), strict=True))

    def _note_assignments(self, cell: int | None) -> None:
        before, self._variable_ids = self._variable_ids, self._read_variable_ids()
        if cell is not None:
            for name, identity in self._variable_ids.items():
                if before.get(name) != identity:
                    self._assigning_cells[name] = cell

    def _warn_of_growth(self, source: str) -> None:
        if source in self._warned_sources:
            return
        if finding := find_growth([entry for entry in self.entries if entry.source == source]):
            self._warned_sources.add(source)
            headline = Mark("info", "ipygpu: this cell may be leaking memory. Run %gpumem --track to see every cell.")
            screen.current().show(Page(headline, findings=(finding,)))
