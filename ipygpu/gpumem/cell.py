"""`%%gpumem`: one cell's change and peak, and the names whose tensors it changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.showable import Showable
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST, SCHEMA
from ipygpu.gpumem import census, meters
from ipygpu.gpumem.meters import Usage
from ipygpu.gpumem.tables import SAMPLED, peak_text, signed

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_ROWS = 10


class Measurement:
    def __init__(self, shell: InteractiveShell, budget: float) -> None:
        self._shell, self._budget = shell, budget
        self._before = census.take(shell, budget)
        self._watch = meters.Watch()
        self._watch.begin()

    def finish(self) -> CellUsage:
        usages = self._watch.finish()
        self._watch.close()
        after = census.take(self._shell, self._budget)
        if self._before.unfinished or after.unfinished:  # two partial searches would differ by chance
            return CellUsage(usages, None)
        changes: Counter[tuple[str, str]] = Counter()
        for sign, found in ((-1, self._before), (1, after)):
            for holder in found.holders:
                changes[holder.name, holder.device] += sign * holder.bytes
        return CellUsage(usages, {key: change for key, change in changes.items() if change})


class CellUsage(Showable):
    def __init__(self, usages: Sequence[Usage], changes: Mapping[tuple[str, str], int] | None) -> None:
        self._usages = usages
        self._changes = None if changes is None else sorted(changes.items(), key=lambda it: -abs(it[1]))

    @property
    def summary(self) -> str:
        on_gpus = [usage for usage in self._usages if usage.device != HOST]
        main = max(on_gpus or self._usages, key=lambda it: (it.peak - it.before, abs(it.change)), default=None)
        if main is None:
            return "This cell's memory could not be measured."
        where = "RAM" if main.device == HOST else main.device
        change = f"{'kept' if main.change > 0 else 'released'} {size(abs(main.change))} of {where}"
        return (
            f"This cell {change if main.change else f'left {where} as it was'}, and at its peak needed "
            f"{'at least ' * main.peak_is_sampled}{size(main.peak - main.before)} more than at its start."
        )

    def to_dict(self) -> dict[str, Any]:
        holders = [{"name": name, "device": device, "change": it} for (name, device), it in self._changes or ()]
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "usage": [asdict(usage) for usage in self._usages],
            "holders": None if self._changes is None else holders,
        }

    def _page(self) -> Page:
        rows = [
            (meters.title(it.meter), size(it.before), size(it.after), signed(it.change), peak_text(it))
            for it in self._usages
        ]
        tables = [Table("Memory in use", ("", "before", "after", "change", "peak"), tuple(rows))]
        marks = [SAMPLED] if any(usage.peak_is_sampled for usage in self._usages) else []
        if self._changes is None:
            marks.append(Mark("unknown", "The search for tensors ran out of time. --budget SECONDS gives it longer."))
        elif self._changes:
            changed = [(name, signed(change), device) for (name, device), change in self._changes[:_ROWS]]
            if rest := self._changes[_ROWS:]:
                changed.append((f"{len(rest)} more", signed(sum(change for _, change in rest)), ""))
            tables.append(Table("Tensors", ("held by", "change", "device"), tuple(changed)))
        return Page(Mark("info", self.summary), tables=tuple(tables), marks=tuple(marks))
