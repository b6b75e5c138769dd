"""The result of `%%gpumem`: one cell's change and peak, and the names whose tensors it changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from ipygpu import frameworks
from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST, MIB
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.peak import views
from ipygpu.gpumem.peak.advice import advise
from ipygpu.gpumem.peak.model import Peak
from ipygpu.gpumem.tracking.meters import Meter, Usage
from ipygpu.gpumem.tracking.wording import SAMPLED_PEAK_NOTE, device_title, meter_title, peak_text, signed_size
from ipygpu.results import Showable

_ROWS = 10
_RAM_DRIFT = 100 * MIB


class HolderChange(NamedTuple):
    name: str
    device: str
    change: int


class CellUsage(Showable):
    def __init__(
        self,
        usages: Sequence[Usage],
        changes: Sequence[HolderChange] | None,
        peaks: Mapping[Meter, Peak],
        reasons: Mapping[str, str],
        file: str,
        *,
        has_failed: bool,
    ) -> None:
        """`changes` has the largest first, and is None if the search for tensors ran out of time.

        `reasons` says, by framework, why a history is missing or partial.
        """
        self._usages, self._changes, self._peaks, self._reasons, self._file = usages, changes, peaks, reasons, file
        on_gpus = [usage for usage in usages if usage.device != HOST]
        self._main = max(
            on_gpus or usages, key=lambda usage: (usage.peak - usage.before, abs(usage.change)), default=None
        )
        self.peak = peaks.get(self._main.meter) if self._main else None
        # The note under an error has looked for its cause, and gives this advice only where it would help.
        finding = advise(self.peak) if self.peak and self._has_risen and not has_failed else None
        self.findings = (finding,) if finding else ()

    @property
    def _has_risen(self) -> bool:
        return self._main is not None and self._main.peak > self._main.before

    @property
    def summary(self) -> str:
        main = self._main
        if main is None:
            return "This cell's memory could not be measured."
        where = device_title(main.device)
        if main.change > 0:
            outcome = f"kept {size(main.change)} of {where}{self._keeper(main)}"
        elif main.change < 0:
            outcome = f"released {size(-main.change)} of {where}"
        else:
            outcome = f"left {where} as it was"
        if not self._has_risen:
            return f"This cell {outcome}."
        if self.peak:
            return f"This cell {outcome}. {views.sentence(self.peak)}"
        rise = size(main.peak - main.before)
        if main.peak_is_sampled:
            rise = f"at least {rise}"
        return f"This cell {outcome}. At its peak it used {rise} more than at its start."

    def _keeper(self, usage: Usage) -> str:
        gains = [holder for holder in self._changes or () if holder.device == usage.device and holder.change > 0]
        if not gains or not usage.change / 2 < gains[0].change <= usage.change * 1.05:
            return ""
        return f", {'in' if gains[0].change >= usage.change * 0.95 else 'mostly in'} {gains[0].name}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "usage": [asdict(usage) for usage in self._usages],
            "holders": None if self._changes is None else [holder._asdict() for holder in self._changes],
            "peak": self.peak.to_dict() if self.peak else None,
            "other_peaks": [peak.to_dict() for peak in self._peaks.values() if peak is not self.peak],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def _page(self) -> Page:
        usages = [usage for usage in self._usages if usage is self._main or not _is_drift(usage)]
        tables = [_usage_table(usages)]
        marks = [SAMPLED_PEAK_NOTE] if any(usage.peak_is_sampled for usage in usages) else []
        if self._changes is None:
            marks.append(Mark("unknown", "The search for tensors ran out of time. Give it more with --budget SECONDS."))
        elif self._changes:
            tables.append(_changes_table(self._changes))
        page = Page(
            Mark("info", self.summary),
            steps=tuple(self._gaps()),
            findings=self.findings,
            tables=tuple(tables),
            marks=tuple(marks),
        )
        return views.with_peak(page, self.peak, self._file) if self.peak and self._has_risen else page

    def _gaps(self) -> Iterator[Mark]:
        """Why the peak is not exact, or not split."""
        peak = self.peak
        if peak is None or peak.framework is None:
            return
        title = frameworks.title(peak.framework)
        if reason := self._reasons.get(peak.framework):
            yield Mark("info", reason)
        elif peak.moments or not self._has_risen:
            return
        elif frameworks.registered()[peak.framework].allocations():
            yield Mark("info", f"To have the peak split by role and by line, import {title} at the top of the cell.")
        else:
            yield Mark(
                "info",
                f"{title}'s allocator gives totals and no history, so the peak can't be split by line, or into "
                "gradients, activations and temporaries.",
            )


def _is_drift(usage: Usage) -> bool:
    """Beside a GPU's figures, a small change in RAM is only noise."""
    return usage.device == HOST and max(usage.peak - usage.before, -usage.change) < _RAM_DRIFT


def _usage_table(usages: Sequence[Usage]) -> Table:
    rows = tuple(
        (meter_title(usage.meter), size(usage.before), size(usage.after), signed_size(usage.change), peak_text(usage))
        for usage in usages
    )
    return Table("Memory in use", ("", "before", "after", "change", "peak"), rows)


def _changes_table(changes: Sequence[HolderChange]) -> Table:
    changes = [holder for holder in changes if abs(holder.change) >= min(MIB, abs(changes[0].change) / 1000)]
    rows = [(holder.name, signed_size(holder.change), holder.device) for holder in changes[:_ROWS]]
    if rest := changes[_ROWS:]:
        rows.append((f"{len(rest)} more", signed_size(sum(holder.change for holder in rest)), ""))
    return Table("Tensors", ("held by", "change", "device"), tuple(rows))
