"""The result of `%gpumem --offload` and `--restore`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ipygpu import frameworks
from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import listing, size
from ipygpu.findings import Finding
from ipygpu.gpumem import SCHEMA
from ipygpu.gpumem.accounts import KERNEL_PARTS, Account
from ipygpu.gpumem.offloading.advice import UNNAMED, list_findings
from ipygpu.gpumem.offloading.loan import command
from ipygpu.gpumem.offloading.names import Holding
from ipygpu.gpumem.state import MemoryState
from ipygpu.results import Showable

_MOST_ROWS = 8


@dataclass(frozen=True)
class DeviceTransfer:
    device: str
    moved: int
    returned: int
    """What the driver got back."""
    kept: int | None
    """All that this process still has on the GPU, if the driver says."""
    context: int | None
    free: int | None


class Transfer(Showable):
    """What was moved, and what had to stay. It keeps no tensor alive."""

    def __init__(
        self,
        action: Literal["offload", "restore"],
        holdings: Sequence[Holding],
        state: MemoryState,
        *,
        returned: Mapping[str, int] | None = None,
        offloaded: int = 0,
        still_in_ram: int = 0,
    ) -> None:
        self.action = action
        self.moved = tuple(holding for holding in holdings if not holding.reason)
        self.left = tuple(holding for holding in holdings if holding.reason)
        self.bytes = sum(holding.bytes for holding in self.moved)
        self.offloaded = offloaded
        """The bytes that are in RAM now, with those of earlier offloads."""
        self._state, self._still_in_ram = state, still_in_ram
        self._accounts = {account.device: account for account in state.accounts if account.device and account.is_ours}
        self.devices = tuple(self._device(device, (returned or {}).get(device, 0)) for device in self._accounts)
        self.findings: tuple[Finding, ...] = tuple(list_findings(self.left, state)) if action == "offload" else ()

    @property
    def summary(self) -> str:
        return self._offload_summary() if self.action == "offload" else self._restore_summary()

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            "action": self.action,
            "bytes": self.bytes,
            "offloaded": self.offloaded,
            "devices": [asdict(device) for device in self.devices],
            "moved": [asdict(holding) for holding in self.moved],
            "left": [asdict(holding) for holding in self.left],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def _device(self, device: str, returned: int) -> DeviceTransfer:
        account = self._accounts[device]
        sizes = {part.kind: part.bytes for part in account.parts}
        moved = sum(holding.bytes for holding in self.moved if holding.device == device)
        kept = account.bytes_of(*KERNEL_PARTS) if account.kernel_total_is_exact and "overhead" in sizes else None
        return DeviceTransfer(device, moved, returned, kept, sizes.get("overhead"), sizes.get("free"))

    def _titles(self, devices: Sequence[str]) -> str:
        return listing(
            self._accounts[device].title if device in self._accounts else device for device in sorted(devices)
        )

    def _offload_summary(self) -> str:
        left = sum(holding.bytes for holding in self.left)
        returned = [device for device in self.devices if device.returned]
        if self.bytes:
            lead = f"Moved {size(self.bytes)} of tensors to RAM"
        elif self.offloaded:
            lead = f"{size(self.offloaded)} of tensors are offloaded already, so nothing more was moved"
        elif left:
            lead = "Nothing could be moved safely"
        elif self._state.pools or self._state.accounts:
            titles = listing(
                (framework.title for framework in frameworks.registered().values() if framework.offloader()), "or"
            )
            lead = f"There is nothing to offload, because this kernel has no {titles} tensors on a GPU"
        else:
            lead = "There is nothing to offload, because no GPU was found"
        if returned:
            titles = self._titles([device.device for device in returned])
            amount = size(sum(device.returned for device in returned))
            lead += f", and {titles} got {amount} back" if self.bytes else f". {titles} got {amount} of cache back"
        return f"{lead}. {size(left)} of tensors had to stay." if left else f"{lead}."

    def _restore_summary(self) -> str:
        if not self.bytes:
            return "Nothing is offloaded, so there is nothing to restore."
        return f"Returned {size(self.bytes)} of tensors to {self._titles([holding.device for holding in self.moved])}."

    def _steps(self) -> Iterator[Mark]:
        if self.action == "offload":
            for device in self.devices:
                yield Mark("info", _what_stays(device, self._accounts[device.device]))
        if self.offloaded:
            yield Mark("info", f"Run {command('restore')} before you go on. Until then, the tensors are on the CPU.")
        if self._still_in_ram:
            yield Mark(
                "warning",
                f"A copy of {size(self._still_in_ram)} stays in RAM, because something that was made meanwhile, such "
                "as a NumPy array, points to it. That copy no longer follows the tensors on the GPU.",
            )

    def _tables(self) -> Iterator[Table]:
        rows = [
            (holding.name or UNNAMED, size(holding.bytes), self._titles([holding.device]))
            for holding in self.moved[:_MOST_ROWS]
        ]
        if rest := self.moved[_MOST_ROWS:]:
            rows.append((f"{len(rest)} more", size(sum(holding.bytes for holding in rest)), ""))
        if rows:
            title, direction = ("Moved to RAM", "from") if self.action == "offload" else ("Returned", "to")
            yield Table(title, ("held by", "size", direction), tuple(rows))

    def _page(self) -> Page:
        has_warning = any(finding.severity == "warning" for finding in self.findings)
        return Page(
            Mark("warning" if has_warning else "ok" if self.bytes else "info", self.summary),
            steps=tuple(self._steps()),
            findings=self.findings,
            tables=tuple(self._tables()),
            marks=(Mark("info", self._state.reason),) if self._state.reason and not self.devices else (),
            expanded=True,
        )


def _what_stays(device: DeviceTransfer, account: Account) -> str:
    context = f"its CUDA context ({size(device.context)})" if device.context else "its CUDA context"
    text = f"{account.title} has {size(device.free)} free. " if device.free is not None else f"{account.title}: "
    text += f"This kernel keeps {context}, which only a restart frees."
    rest = account.bytes_of("tensors", "unnamed", "reserved")
    return f"{text} It also keeps {size(rest)} for what was not moved." if rest else text
