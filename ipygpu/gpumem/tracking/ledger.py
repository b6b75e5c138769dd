"""The record of each cell's memory since `%gpumem --track`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import capitalised, count, size
from ipygpu.findings import Finding
from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.tracking.entries import Entry, find_growth
from ipygpu.gpumem.tracking.meters import Meter
from ipygpu.gpumem.tracking.wording import SAMPLED_PEAK_NOTE, device_title, meter_title, peak_text, signed_size
from ipygpu.results import Showable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ROWS = 20


class MemoryLedger(Showable):
    """Each cell's change and peak since `%gpumem --track`, up to the moment when this was made."""

    def __init__(self, cells: Sequence[Entry], *, is_tracking: bool) -> None:
        self.cells = tuple(cells)
        self.findings = tuple(self._growing_cells())
        self._is_tracking = is_tracking

    @property
    def summary(self) -> str:
        if not self.cells:
            if self._is_tracking:
                return "Tracking each cell from here. Run %gpumem --track again to see what each one kept."
            return "Tracking has ended, with no cell recorded."
        tracked = f"{count(len(self.cells), 'cell')} tracked"
        if not self._is_tracking:
            tracked += ", and tracking has ended"
        meters = self._meters()
        gains = [
            (usage, entry)
            for entry in self.cells
            for usage in entry.usage
            if usage.meter in meters and usage.change > 0
        ]
        if not gains:
            return f"{tracked}. None kept more memory than it started with."
        usage, entry = max(gains, key=lambda gain: gain[0].change)
        return f"{tracked}. Cell {entry.label} kept the most: {size(usage.change)} of {device_title(usage.device)}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "cells": [
                {"cell": entry.cell, "code": entry.code, "usage": [asdict(usage) for usage in entry.usage]}
                for entry in self.cells
            ],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def figure(self) -> Figure:
        """A plotly chart of the memory in use after each cell, and of each cell's peak."""
        from ipygpu.gpumem.tracking import chart

        return chart.draw(self.cells, self._meters())

    def _growing_cells(self) -> Iterator[Finding]:
        by_source: dict[str, list[Entry]] = {}
        for entry in self.cells:
            by_source.setdefault(entry.source, []).append(entry)
        return filter(None, map(find_growth, by_source.values()))

    def _meters(self) -> list[Meter]:
        """The GPUs' allocators or, where there are none, the host."""
        found = list(dict.fromkeys(usage.meter for entry in self.cells for usage in entry.usage))
        return [meter for meter in found if meter.device != HOST] or found

    def _page(self) -> Page:
        tables, is_sampled = [], False
        for meter in self._meters():
            shown = [(entry, usage) for entry in self.cells if (usage := entry.on(meter))][-_ROWS:]
            is_sampled |= any(usage.peak_is_sampled for _, usage in shown)
            rows = tuple(
                (entry.label, signed_size(usage.change), peak_text(usage), size(usage.after), entry.code)
                for entry, usage in shown
            )
            title = capitalised(meter_title(meter))
            if len(self.cells) > _ROWS:
                title += f", the last {_ROWS} cells"
            tables.append(Table(title, ("cell", "change", "peak", "after", "code"), rows))
        headline = Mark("warning" if self.findings else "info", self.summary)
        return Page(
            headline, findings=self.findings, tables=tuple(tables), marks=(SAMPLED_PEAK_NOTE,) if is_sampled else ()
        )
