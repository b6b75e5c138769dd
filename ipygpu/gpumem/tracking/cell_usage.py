"""`%%gpumem`: one cell's change and peak, and the names whose tensors it changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.tensors.tensor_scan import scan_tensors
from ipygpu.gpumem.tracking.meters import Usage, UsageSampler
from ipygpu.gpumem.tracking.wording import SAMPLED_PEAK_NOTE, device_title, meter_title, peak_text, signed_size
from ipygpu.results import Showable

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_ROWS = 10


class HolderChange(NamedTuple):
    name: str
    device: str
    change: int


class Measurement:
    def __init__(self, shell: InteractiveShell, budget: float) -> None:
        self._shell, self._budget = shell, budget
        self._before = scan_tensors(shell, budget)
        self._sampler = UsageSampler()
        self._sampler.begin()

    def finish(self) -> CellUsage:
        usages = self._sampler.finish()
        self._sampler.close()
        after = scan_tensors(self._shell, self._budget)
        if self._before.unfinished or after.unfinished:  # two partial searches would differ by chance
            return CellUsage(usages, None)
        totals: Counter[tuple[str, str]] = Counter()
        for holder in self._before.holders:
            totals[holder.name, holder.device] -= holder.bytes
        for holder in after.holders:
            totals[holder.name, holder.device] += holder.bytes
        changes = [HolderChange(name, device, change) for (name, device), change in totals.items() if change]
        return CellUsage(usages, sorted(changes, key=lambda holder: -abs(holder.change)))


class CellUsage(Showable):
    def __init__(self, usages: Sequence[Usage], changes: Sequence[HolderChange] | None) -> None:
        """`changes` has the largest first, and is None if the search for tensors ran out of time."""
        self._usages, self._changes = usages, changes

    @property
    def summary(self) -> str:
        if not self._usages:
            return "This cell's memory could not be measured."
        on_gpus = [usage for usage in self._usages if usage.device != HOST]
        main = max(on_gpus or self._usages, key=lambda usage: (usage.peak - usage.before, abs(usage.change)))
        where = device_title(main.device)
        if main.change > 0:
            outcome = f"kept {size(main.change)} of {where}"
        elif main.change < 0:
            outcome = f"released {size(-main.change)} of {where}"
        else:
            outcome = f"left {where} as it was"
        rise = size(main.peak - main.before)
        if main.peak_is_sampled:
            rise = f"at least {rise}"
        return f"This cell {outcome}. At its peak it used {rise} more than at its start."

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "usage": [asdict(usage) for usage in self._usages],
            "holders": None if self._changes is None else [holder._asdict() for holder in self._changes],
        }

    def _page(self) -> Page:
        tables = [_usage_table(self._usages)]
        marks = [SAMPLED_PEAK_NOTE] if any(usage.peak_is_sampled for usage in self._usages) else []
        if self._changes is None:
            marks.append(Mark("unknown", "The search for tensors ran out of time. Give it more with --budget SECONDS."))
        elif self._changes:
            tables.append(_changes_table(self._changes))
        return Page(Mark("info", self.summary), tables=tuple(tables), marks=tuple(marks))


def _usage_table(usages: Sequence[Usage]) -> Table:
    rows = tuple(
        (meter_title(usage.meter), size(usage.before), size(usage.after), signed_size(usage.change), peak_text(usage))
        for usage in usages
    )
    return Table("Memory in use", ("", "before", "after", "change", "peak"), rows)


def _changes_table(changes: Sequence[HolderChange]) -> Table:
    rows = [(holder.name, signed_size(holder.change), holder.device) for holder in changes[:_ROWS]]
    if rest := changes[_ROWS:]:
        rows.append((f"{len(rest)} more", signed_size(sum(holder.change for holder in rest)), ""))
    return Table("Tensors", ("held by", "change", "device"), tuple(rows))
