"""The result of a repair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ipygpu.display.page import Code, Mark, Page, Status
from ipygpu.doctor.report import SCHEMA, Report
from ipygpu.results import Showable

RepairStatus = Literal["repaired", "saved", "removed", "planned", "unchanged", "restart-needed"]


class Repair(Showable):
    """What a repair changed, and the check that followed it. For a dry run, what it would change."""

    def __init__(
        self,
        status: RepairStatus,
        summary: str,
        *,
        changes: Sequence[str] = (),
        notes: Sequence[str] = (),
        report: Report | None = None,
        kernel: str | None = None,
        cell: str | None = None,
    ) -> None:
        self.status: RepairStatus = status
        self.summary = summary
        self.changes = tuple(changes)
        self.notes = tuple(notes)
        self.report = report
        self.kernel = kernel
        self.cell = cell

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status,
            "summary": self.summary,
            "changes": list(self.changes),
            "notes": list(self.notes),
            "kernel": self.kernel,
            "cell": self.cell,
            "report": self.report.to_dict() if self.report else None,
        }

    def _page(self) -> Page:
        after = self.report._page() if self.report else Page(Mark("ok", ""))
        is_plan = self.status == "planned"
        done: Status = "info" if is_plan else "ok"
        return Page(
            Mark("info" if is_plan else after.headline.status, self.summary),
            steps=(
                *(Mark(done, change) for change in self.changes),
                *(Mark("info", note) for note in self.notes),
            ),
            code=(Code("Put this in the notebook's first cell:", tuple(self.cell.splitlines())),) if self.cell else (),
            findings=tuple(finding for finding in after.findings if finding.severity != "info"),
            marks=after.marks,
            details=after.details,
        )


def nothing_repaired(report: Report) -> str:
    """How the summary begins when there was no change to make."""
    if report.verdict == "ok" and report.gpu_usable:
        return "Nothing needed repair"
    return "Nothing could be repaired automatically"
