"""The result of `%gpumem`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipygpu import frameworks
from ipygpu.display.page import Mark, Page, Status, Table
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST, MIB
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.accounts import KERNEL_PARTS, Account
from ipygpu.gpumem.report.advice import list_findings
from ipygpu.gpumem.report.kept_results import kept_results
from ipygpu.gpumem.report.tables import account_table, holders_table, other_gpus_table
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.tensors.roots import LAST_TRACEBACK
from ipygpu.gpumem.wording import first_few
from ipygpu.results import Showable

if TYPE_CHECKING:
    from ipygpu.gpumem.freeing import Freed, Release
    from ipygpu.gpumem.tracking.ledger import MemoryLedger


class MemoryReport(Showable):
    """An account of each GPU, and the live tensors by the name that holds them. It keeps no tensor alive."""

    def __init__(self, state: MemoryState, freed: Freed | None = None, ledger: MemoryLedger | None = None) -> None:
        self._state = state
        self.devices = state.accounts
        self.holders = state.scan.holders
        self.unfinished = state.scan.unfinished
        self.freed = freed
        self.ledger = ledger
        self.findings = (*kept_results(state), *list_findings(state), *(ledger.findings if ledger else ()))

    @property
    def summary(self) -> str:
        if self.freed:
            kept = (finding.title for finding in self.findings if finding.code == "result-kept")
            return " ".join([_freed_summary(self.freed), *kept])
        ours = [account for account in self.devices if account.is_ours]
        if ours:
            return self._gpu_summary(max(ours, key=lambda account: account.bytes_of(*KERNEL_PARTS)))
        sentences = self._ram_summary()
        fullest = max(self.devices, key=lambda account: account.bytes_of("process"), default=None)
        if fullest and (held := fullest.bytes_of("process")):
            sentences += f" Other processes hold {size(held)} of {fullest.title}."
        return sentences

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "reason": self._state.reason,
            "devices": [account.to_dict() for account in self.devices],
            "holders": [holder.to_dict() for holder in self.holders],
            "unfinished": list(self.unfinished),
            "freed": self.freed.to_dict() if self.freed else None,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def _largest_holder(self, device: str | None) -> str:
        holders = self._state.scan.holders_on(device)
        if len(holders) == 1:
            return f", all in {holders[0].name}"
        return f", and {holders[0].name} holds the most: {size(holders[0].bytes)}" if holders else ""

    def _ram_summary(self) -> str:
        in_ram = self._state.scan.holders_on(HOST)
        if not in_ram:
            return "No tensors were found." if self.unfinished else "No variable holds a tensor."
        total = size(sum(holder.bytes for holder in in_ram))
        if self.unfinished:
            total = f"at least {total}"
        sentence = f"Tensors take {total} of RAM{self._largest_holder(HOST)}."
        return f"This kernel has no tensors on a GPU. {sentence}" if self.devices else sentence

    def _gpu_summary(self, account: Account) -> str:
        is_exact = account.kernel_total_is_exact
        of_total = f"{account.title}'s {size(account.memory_total)}" if account.memory_total else account.title
        lead = (
            f"This kernel holds {'' if is_exact else 'at least '}{size(account.bytes_of(*KERNEL_PARTS))} of {of_total}"
        )
        if not (is_exact or account.bytes_of(*KERNEL_PARTS)):
            lead = f"This kernel has a CUDA context on {account.title}"
        pools = self._state.pools_on(account.device)
        preallocating = {finding.framework for finding in self.findings if finding.code == "preallocation"}
        if pool := next((pool for pool in pools if pool.framework in preallocating), None):
            title = frameworks.title(pool.framework)
            if is_exact:
                return f"{lead} because {title} preallocates, and is using only {size(pool.in_use)} of that."
            return f"{title} has preallocated much of {of_total}, and is using only {size(pool.in_use)}."
        if not self._state.scan.holders_on(account.device):
            return f"{lead}, and no variable holds a tensor there."
        return f"{lead}. Tensors take {size(account.bytes_of('tensors'))}{self._largest_holder(account.device)}."

    def _steps(self) -> Iterator[Mark]:
        if self.freed:
            if self.freed.dropped:
                text = f"Dropped {first_few(self.freed.dropped, 6)}."
                if LAST_TRACEBACK in self.freed.dropped:
                    text += " %debug can no longer open the last error."
                yield Mark("ok", text)
            for release in self.freed.devices:
                if release.device != HOST or _is_worth_a_line(release, self.freed):
                    yield Mark("info" if release.reason else "ok", _release_text(release))
        if self.unfinished:
            yield Mark(
                "warning",
                f"The search for tensors used up its {self._state.scan.budget:g} s before it had finished with "
                f"{first_few(self.unfinished)}, so some may be missing. Give it more time with --budget SECONDS.",
            )

    def _tables(self) -> Iterator[Table]:
        ours = [account for account in self.devices if account.is_ours]
        idle = [account for account in self.devices if not account.is_ours]
        for account in ours or idle:
            yield account_table(account)
            if holders := self._state.scan.holders_on(account.device):
                yield holders_table(str(account.device), holders)
        if ours and idle:
            yield other_gpus_table(idle)
        in_ram = self._state.scan.holders_on(HOST)
        # Beside a GPU's tensors, an optimizer's step counters are noise.
        if in_ram and (not ours or sum(holder.bytes for holder in in_ram) >= MIB):
            yield holders_table(HOST, in_ram)

    def _status(self) -> Status:
        if self.freed:
            return "info" if any(finding.code == "result-kept" for finding in self.findings) else "ok"
        if self.unfinished or any(finding.severity == "warning" for finding in self.findings):
            return "warning"
        return "info"

    def _page(self) -> Page:
        return Page(
            Mark(self._status(), self.summary),
            steps=tuple(self._steps()),
            findings=self.findings,
            tables=tuple(self._tables()),
            marks=(Mark("info", self._state.reason),) if self._state.reason else (),
            expanded=True,
        )


def _freed_summary(freed: Freed) -> str:
    released = sum(release.released for release in freed.devices)
    returned = sum(release.returned or 0 for release in freed.devices if release.device != HOST)
    tensors = f"Released {size(released)} of tensors" if released else "No tensors were released"
    if 0 < released < MIB and any(release.device != HOST for release in freed.devices):
        tensors = "Almost nothing was released"
    return f"{tensors}, and the GPU got {size(returned)} back." if returned else f"{tensors}."


def _is_worth_a_line(in_ram: Release, freed: Freed) -> bool:
    if 0 < in_ram.released < MIB:
        return len(freed.devices) == 1
    return bool(in_ram.released or in_ram.reason)


def _release_text(release: Release) -> str:
    where, recipient = ("RAM", "system") if release.device == HOST else (release.device, "driver")
    released = f"{size(release.released)} of tensors" if release.released else "no tensors"
    returned = size(release.returned) if release.returned else "nothing"
    rest = "" if release.returned is None else f", and {returned} went back to the {recipient}"
    return f"{where}: {released} released{rest}. {release.reason or ''}".strip()
