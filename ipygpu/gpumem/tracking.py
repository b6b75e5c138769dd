"""`%gpumem --track`: the hooks that write the ledger. They never search for tensors or ask the driver."""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.gpumem.ledger import Entry, MemoryLedger, growth
from ipygpu.gpumem.meters import Watch

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_KEPT = 1000
_ONLY_LOOKS = re.compile(r"\s*%gpumem(?![^\n]*--free)[^\n]*\s*")
_current: _Tracker | None = None


def start(shell: InteractiveShell) -> MemoryLedger:
    global _current  # noqa: PLW0603 - a kernel has one ledger
    _current = _current or _Tracker(shell)
    return MemoryLedger(_current.entries, is_tracking=True)


def stop() -> MemoryLedger | None:
    global _current
    ended, _current = _current, None
    if ended is None:
        return None
    ended.close()
    return MemoryLedger(ended.entries, is_tracking=False)


def ledger() -> MemoryLedger | None:
    return MemoryLedger(_current.entries, is_tracking=True) if _current else None


def assigning_cells() -> dict[str, int]:
    """For each variable, the tracked cell that last assigned it."""
    return _current.assigning_cells() if _current else {}


class _Tracker:
    def __init__(self, shell: InteractiveShell) -> None:
        self.entries: deque[Entry] = deque(maxlen=_KEPT)
        self._shell = shell
        self._watch = Watch()
        self._running: str | None = None
        self._warned: set[str] = set()
        self._identities = self._read_identities()
        self._cells: dict[str, int] = {}
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def close(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._watch.close()

    def assigning_cells(self) -> dict[str, int]:
        now = self._read_identities()  # the running cell may have assigned some again
        return {name: cell for name, cell in self._cells.items() if now.get(name) == self._identities.get(name)}

    def _read_identities(self) -> dict[str, int]:
        names = dict(self._shell.user_ns)
        return dict(zip(names, map(id, names.values()), strict=True))

    def _before_cell(self, info: Any) -> None:
        # `%%capture` runs its body as a cell inside the real one.
        with suppress(Exception):
            if self._running is None and not _ONLY_LOOKS.fullmatch(info.raw_cell):
                self._watch.begin()
                self._running = info.raw_cell

    def _after_cell(self, result: Any) -> None:
        with suppress(Exception):  # no traceback of ours under the user's cell
            if self._running is None or (result is not None and result.info.raw_cell != self._running):
                return
            source, self._running = self._running, None
            entry = Entry(getattr(result, "execution_count", None), source, self._watch.finish())
            self.entries.append(entry)
            before, self._identities = self._identities, self._read_identities()
            if entry.cell is not None:
                self._cells |= {name: entry.cell for name, it in self._identities.items() if before.get(name) != it}
            self._point_out_growth(source)

    def _point_out_growth(self, source: str) -> None:
        if source not in self._warned and (finding := growth([it for it in self.entries if it.source == source])):
            self._warned.add(source)
            screen.current().show(
                Page(Mark("info", "ipygpu: this cell grows. %gpumem --track has the ledger."), findings=(finding,))
            )
