"""The record of each cell's memory, and the cells that grow each time they run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.showable import Showable
from ipygpu.display.words import capitalised, count, listing, size
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.base.memory import HOST, MIB, SCHEMA
from ipygpu.gpumem import meters
from ipygpu.gpumem.meters import Meter, Usage
from ipygpu.gpumem.tables import SAMPLED, peak_text, signed

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

GROWING_RUNS = 3
"""The first run makes the cell's variables, and during the second the old ones are still alive."""
_ROWS = 20
_CODE_LENGTH = 50


@dataclass(frozen=True)
class Entry:
    cell: int | None
    source: str
    usage: tuple[Usage, ...]

    @property
    def label(self) -> str:
        return f"[{self.cell or ' '}]"

    @property
    def code(self) -> str:
        lines = [line.strip() for line in self.source.splitlines() if line.strip()]
        first = next((line for line in lines if not line.startswith("#")), "")
        return first if len(first) <= _CODE_LENGTH and len(lines) == 1 else first[:_CODE_LENGTH] + " …"

    def on(self, meter: Meter) -> Usage | None:
        return next((usage for usage in self.usage if usage.meter == meter), None)


def growth(runs: Sequence[Entry]) -> Finding | None:
    """`runs` are all of the same code."""
    last = runs[-GROWING_RUNS:]
    for meter in (usage.meter for usage in last[-1].usage):
        usages = [usage for run in last if (usage := run.on(meter))]
        least = 4 * MIB if meter[0] == HOST else MIB  # the process's RAM drifts by itself
        # A cell that reloads what another has deleted gains each time too, but ends where it ended before.
        piles_up = all(later.after - earlier.after >= least for earlier, later in pairwise(usages))
        if len(usages) == GROWING_RUNS and piles_up and all(usage.change >= least for usage in usages):
            each = size(sum(usage.change for usage in usages) // len(usages))
            return Finding(
                "cell-grows",
                "warning",
                f"Cell {last[-1].label} keeps about {each} more each time it is run.",
                (
                    f"code: {last[-1].code}",
                    f"{meters.title(meter)}: "
                    + listing(f"{signed(it.change)} in {run.label}" for run, it in zip(last, usages, strict=True)),
                ),
                Fix(
                    "Look for a list that it appends to, a loss kept without .item(), or a tensor as its last line. "
                    "With %%gpumem as its first line, it names the variable."
                ),
                meter[1],
            )
    return None


class MemoryLedger(Showable):
    """Each cell's change and peak since `%gpumem --track`, up to the moment when this was made."""

    def __init__(self, cells: Sequence[Entry], *, is_tracking: bool) -> None:
        self.cells = tuple(cells)
        self.findings = tuple(self._growing())
        self._is_tracking = is_tracking

    @property
    def summary(self) -> str:
        if not self.cells:
            return (
                "Tracking each cell from here. Run %gpumem --track again to see the ledger."
                if self._is_tracking
                else "Tracking has ended, with no cell recorded."
            )
        changes = [(usage, entry) for entry in self.cells for meter in self._meters() if (usage := entry.on(meter))]
        most = max(changes, key=lambda it: it[0].change, default=None)
        lead = f"{count(len(self.cells), 'cell')} tracked{'' if self._is_tracking else ', and tracking has ended'}."
        if most is None or most[0].change <= 0:
            return f"{lead} None kept more memory than it started with."
        where = "RAM" if most[0].device == HOST else most[0].device
        return f"{lead} Cell {most[1].label} kept the most: {size(most[0].change)} of {where}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "cells": [{"cell": it.cell, "code": it.code, "usage": list(map(asdict, it.usage))} for it in self.cells],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def figure(self) -> Figure:
        """A plotly chart of the memory in use after each cell, and of each cell's peak."""
        from ipygpu.gpumem import chart

        return chart.draw(self.cells, self._meters())

    def _growing(self) -> Iterator[Finding]:
        by_source: dict[str, list[Entry]] = {}
        for entry in self.cells:
            by_source.setdefault(entry.source, []).append(entry)
        return filter(None, map(growth, by_source.values()))

    def _meters(self) -> list[Meter]:
        """The GPUs' allocators or, where there are none, the host."""
        found = list(dict.fromkeys(usage.meter for entry in self.cells for usage in entry.usage))
        return [meter for meter in found if meter[0] != HOST] or found

    def _page(self) -> Page:
        tables, is_sampled = [], False
        for meter in self._meters():
            shown = [(entry, usage) for entry in self.cells if (usage := entry.on(meter))][-_ROWS:]
            is_sampled |= any(usage.peak_is_sampled for _, usage in shown)
            rows = [(entry.label, signed(it.change), peak_text(it), size(it.after), entry.code) for entry, it in shown]
            title = meters.title(meter) + (f", the last {_ROWS} cells" if len(self.cells) > _ROWS else "")
            tables.append(Table(capitalised(title), ("cell", "change", "peak", "after", "code"), tuple(rows)))
        headline = Mark("warning" if self.findings else "info", self.summary)
        return Page(headline, findings=self.findings, tables=tuple(tables), marks=(SAMPLED,) * is_sampled)
