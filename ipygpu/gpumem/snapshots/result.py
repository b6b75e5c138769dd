"""What a memory snapshot says, as a sentence, a page and JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import size
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.allocations import History
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.peak import advice, replay, views
from ipygpu.gpumem.peak.model import Peak
from ipygpu.gpumem.snapshots import older_weights
from ipygpu.results import Showable

_RECORD = (
    "Call torch.cuda.memory._record_memory_history() before you build the model, with {}. "
    "Run a few steps, and write a new snapshot before you turn the recording off."
)
_LEAST_UNKNOWN = 0.1
"""Of the peak, for a new recording to be worth the trouble."""


class _Gpu(NamedTuple):
    peak: Peak
    has_history: bool
    has_stacks: bool
    older: int
    """The bytes that were in use when the history began."""
    refused: int | None


def _explain(history: History) -> _Gpu:
    older_weights.mark(history)
    return _Gpu(
        replay.explain(history),
        history.events > 0,
        all(allocation.origin for allocation in history.allocations if allocation.start >= 0),
        sum(allocation.size for allocation in history.allocations if allocation.start < 0),
        history.refused,
    )


class Snapshot(Showable):
    """The result of `%gpumem PATH`. `peaks` has each GPU's peak from the highest, and `peak` is the first, or None."""

    def __init__(self, path: Path, histories: Sequence[History]) -> None:
        self.path = path
        used = [_explain(history) for history in histories if history.allocations or history.refused is not None]
        self._gpus = sorted(used, key=lambda gpu: -gpu.peak.bytes)
        self.peaks = tuple(gpu.peak for gpu in self._gpus)
        self.peak = self.peaks[0] if self.peaks else None
        self.findings = tuple(_findings(self._gpus[0])) if self._gpus else ()

    @property
    def summary(self) -> str:
        if not self._gpus:
            return "No GPU memory was in use when this snapshot was written, and it has no history."
        peak = self._gpus[0].peak
        if self._gpus[0].has_history:
            held = views.sentence(peak)
        else:
            held = f"{peak.device} held {size(peak.bytes)} when the snapshot was written. Its peak was not recorded."
        for gpu in self._gpus:
            if gpu.refused is not None:
                subject = "It" if gpu.peak is peak else gpu.peak.device
                return f"{held} {subject} ran out of memory on a request for {size(gpu.refused)}."
        return held

    def to_dict(self) -> dict[str, Any]:
        peaks = [gpu.peak.to_dict() | {"has_history": gpu.has_history, "refused": gpu.refused} for gpu in self._gpus]
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "path": str(self.path),
            "peak": peaks[0] if peaks else None,
            "peaks": peaks,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def _page(self) -> Page:
        has_run_out = any(gpu.refused is not None for gpu in self._gpus)
        page = Page(Mark("warning" if has_run_out else "info", self.summary), str(self.path), findings=self.findings)
        if not self._gpus:
            return page
        main = self._gpus[0]
        page = views.with_peak(page, main.peak) if main.has_history else _with_state(page, main.peak)
        if main.has_history and not main.peak.is_exact:
            page = replace(page, marks=(_note_on_start(main), *page.marks))
        if len(self._gpus) > 1:
            page = replace(page, tables=(*page.tables, _gpu_table(self._gpus)))
        return page


def _findings(gpu: _Gpu) -> Iterator[Finding]:
    peak = gpu.peak
    if not gpu.has_history:
        title = "The snapshot has no history of allocations and frees, so it can't show a peak."
        fix = Fix(_RECORD.format("its default arguments"))
        yield Finding("snapshot-no-history", "info", title, (), fix, peak.framework)
        return
    if found := advice.advise(peak):
        yield found
    unknown = peak.roles.get("unknown", 0)
    if unknown and unknown >= _LEAST_UNKNOWN * peak.bytes:
        if gpu.has_stacks:
            cause, arguments = "it was allocated before the history begins", "a max_entries that holds every event"
        else:
            cause, arguments = "the history was recorded without stacks", 'context="all"'
        title = f"{size(unknown)} of the peak could not be identified."
        evidence, fix = (Evidence("why", cause),), Fix(_RECORD.format(arguments))
        yield Finding("snapshot-unidentified", "info", title, evidence, fix, peak.framework)


def _with_state(page: Page, state: Peak) -> Page:
    """As for a peak, but with nothing that calls it one."""
    shown = views.with_peak(page, state)
    tables = tuple(replace(table, title=f"The {table.header[0]}s that allocated it") for table in shown.tables)
    is_identified = state.roles.get("unknown", 0) < state.bytes
    return replace(page, shares=shown.shares if is_identified else (), tables=tables)


def _note_on_start(gpu: _Gpu) -> Mark:
    if gpu.older:
        return Mark(
            "info", f"The history begins with {size(gpu.older)} in use, so an earlier peak may have been higher."
        )
    return Mark("info", "The history lacks some events, so the true peak may have been higher.")


def _gpu_table(gpus: Sequence[_Gpu]) -> Table:
    rows = tuple(
        (
            gpu.peak.device,
            size(gpu.peak.bytes) if gpu.peak.is_exact else f"≥ {size(gpu.peak.bytes)}",
            ", ".join(share.text for share in views.shares(gpu.peak)[:2]),
        )
        for gpu in gpus
    )
    return Table("Every GPU", ("", "peak", "largest parts"), rows)
