"""The result of `%gpumem`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.showable import Showable
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST, SCHEMA
from ipygpu.gpumem import advice, tables
from ipygpu.gpumem.accounts import OWN, Account
from ipygpu.gpumem.frameworks import FRAMEWORKS
from ipygpu.gpumem.roots import LAST_TRACEBACK
from ipygpu.gpumem.scene import Scene

if TYPE_CHECKING:
    from ipygpu.gpumem.freeing import Freed, Release
    from ipygpu.gpumem.ledger import MemoryLedger


class MemoryReport(Showable):
    """An account of each GPU, and the live tensors by the name that holds them. It keeps no tensor alive."""

    def __init__(self, scene: Scene, freed: Freed | None = None, ledger: MemoryLedger | None = None) -> None:
        self._scene = scene
        self.devices = scene.accounts
        self.holders = scene.census.holders
        self.unfinished = scene.census.unfinished
        self.freed = freed
        self.ledger = ledger
        self.findings = (*advice.findings(scene), *(ledger.findings if ledger else ()))

    @property
    def summary(self) -> str:
        if self.freed:
            return _freed_summary(self.freed)
        ours = [account for account in self.devices if account.is_ours]
        if ours:
            return self._gpu_summary(max(ours, key=lambda account: account.bytes_of(*OWN)))
        in_ram = self._scene.census.on(HOST)
        tensors = "No tensors were found." if self.unfinished else "No variable holds a tensor."
        if in_ram:
            total = size(sum(holder.bytes for holder in in_ram))
            tensors = f"Tensors take {'at least ' * bool(self.unfinished)}{total} of RAM{self._largest(HOST)}."
        if not self.devices:
            return tensors
        fullest = max(self.devices, key=lambda account: account.bytes_of("process"))
        others = fullest.bytes_of("process")
        rivals = f" Other processes hold {size(others)} of {fullest.title}." if others else ""
        return (f"This kernel has no tensors on a GPU. {tensors}" if in_ram else tensors) + rivals

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "reason": self._scene.reason,
            "devices": [account.to_dict() for account in self.devices],
            "holders": [holder.to_dict() for holder in self.holders],
            "unfinished": list(self.unfinished),
            "freed": self.freed.to_dict() if self.freed else None,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def _largest(self, device: str | None) -> str:
        holders = self._scene.census.on(device)
        if len(holders) == 1:
            return f", all in {holders[0].name}"
        return f", and {holders[0].name} holds the most: {size(holders[0].bytes)}" if holders else ""

    def _gpu_summary(self, account: Account) -> str:
        is_exact = all(part.bytes is not None for part in account.parts if part.kind in OWN)
        of_total = f"{account.title}'s {size(account.memory_total)}" if account.memory_total else account.title
        lead = f"This kernel holds {'' if is_exact else 'at least '}{size(account.bytes_of(*OWN))} of {of_total}"
        pools = self._scene.pools_on(account)
        greedy = {finding.framework for finding in self.findings if finding.code == "preallocation"}
        if pool := next((pool for pool in pools if pool.framework in greedy), None):
            title = FRAMEWORKS[pool.framework].TITLE
            if is_exact:
                return f"{lead} because {title} preallocates, and is using only {size(pool.in_use)} of that."
            return f"{title} has preallocated much of {of_total}, and is using only {size(pool.in_use)}."
        if not self._scene.census.on(account.device):
            return f"{lead}, and no variable holds a tensor there."
        return f"{lead}. Tensors take {size(account.bytes_of('tensors'))}{self._largest(account.device)}."

    def _steps(self) -> Iterator[Mark]:
        if self.freed:
            if self.freed.dropped:
                no_debug = " %debug now has nothing to open." * (LAST_TRACEBACK in self.freed.dropped)
                yield Mark("ok", f"Dropped {tables.some(self.freed.dropped, 6)}.{no_debug}")
            for release in self.freed.devices:
                if release.released or release.device != HOST or release.reason:
                    yield Mark("info" if release.reason else "ok", _release_text(release))
        if self.unfinished:
            yield Mark(
                "warning",
                f"The search used up its {self._scene.census.budget:g} s before it was through "
                f"{tables.some(self.unfinished)}, so tensors may be missing. --budget SECONDS gives it longer.",
            )

    def _tables(self) -> Iterator[Table]:
        ours = [account for account in self.devices if account.is_ours]
        idle = [account for account in self.devices if not account.is_ours]
        for account in ours or idle:
            yield tables.of_account(account)
            if holders := self._scene.census.on(account.device):
                yield tables.of_holders(str(account.device), holders)
        if ours and idle:
            yield tables.of_other_gpus(idle)
        if holders := self._scene.census.on(HOST):
            yield tables.of_holders(HOST, holders)

    def _page(self) -> Page:
        has_warning = self.unfinished or any(finding.severity == "warning" for finding in self.findings)
        return Page(
            Mark("ok" if self.freed else "warning" if has_warning else "info", self.summary),
            steps=tuple(self._steps()),
            findings=self.findings,
            tables=tuple(self._tables()),
            marks=(Mark("info", self._scene.reason),) if self._scene.reason else (),
            expanded=True,
        )


def _freed_summary(freed: Freed) -> str:
    released = sum(release.released for release in freed.devices)
    returned = sum(release.returned or 0 for release in freed.devices if release.device != HOST)
    tensors = f"Released {size(released)} of tensors" if released else "No hidden tensors were released"
    return f"{tensors}, and the GPU got {size(returned)} back." if returned else f"{tensors}."


def _release_text(release: Release) -> str:
    where, taker = ("RAM", "system") if release.device == HOST else (release.device, "driver")
    returned = "" if release.returned is None else f", and {size(release.returned)} went back to the {taker}"
    return f"{where}: {size(release.released)} of tensors released{returned}. {release.reason or ''}".strip()
