"""The result of a pick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ipygpu.display.page import Mark, Page, Status
from ipygpu.picking import wording
from ipygpu.picking.ranking import Candidate
from ipygpu.results import Showable

Outcome = Literal["picked", "kept", "unavailable", "too-late"]


class Pick(Showable):
    """The GPUs that were chosen, and why."""

    def __init__(
        self,
        outcome: Outcome,
        summary: str,
        *,
        value: str | None = None,
        chosen: Sequence[Candidate] = (),
        candidates: Sequence[Candidate] = (),
        notes: Sequence[Mark] = (),
    ) -> None:
        self.outcome = outcome
        self.summary = summary
        self.value = value
        """For CUDA_VISIBLE_DEVICES. It is None if nothing was picked."""
        self.uuids = tuple(candidate.gpu.uuid for candidate in chosen)
        """In the order of `cuda:0`, `cuda:1` and so on."""
        self._chosen = chosen
        self._candidates = candidates
        self._notes = tuple(notes)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "outcome": self.outcome,
            "summary": self.summary,
            "value": self.value,
            "uuids": list(self.uuids),
            "notes": [note.text for note in self._notes],
            "gpus": [
                {
                    "index": candidate.gpu.index,
                    "uuid": candidate.gpu.uuid,
                    "name": candidate.gpu.name,
                    "memory_free": candidate.memory_free,
                    "memory_total": candidate.gpu.memory_total,
                    "utilization": candidate.gpu.utilization,
                    "is_free": candidate.is_free,
                    "is_picked": candidate in self._chosen,
                    "claims": candidate.claims,
                    "obstacle": candidate.obstacle,
                }
                for candidate in self._candidates
            ],
        }

    def _page(self) -> Page:
        has_warning = any(note.status == "warning" for note in self._notes)
        status: Status = "error" if self.value is None else "warning" if has_warning else "ok"
        tables = (wording.table(self._candidates, self._chosen),) if self._candidates else ()
        return Page(Mark(status, self.summary), steps=self._notes, tables=tables)
