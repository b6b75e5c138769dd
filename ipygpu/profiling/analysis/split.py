"""Some time, split into its parts, and the part that limits it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Bottleneck = Literal["input", "device", "host", "transfer", "compile", "communication", "startup", "unknown"]
PARTS = ("device", "communication", "transfer", "startup", "input", "compile", "host", "other")
_STALL_SHARE = 0.2
_DEVICE_BOUND_SHARE = 0.5


@dataclass(frozen=True)
class Split:
    parts: dict[str, int]
    steps: int
    """How many steps the parts add up to. It is 0 where they are not only of steps."""

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def share(self, *parts: str) -> float:
        return sum(self.parts[part] for part in parts) / max(1, self.total)

    @property
    def cpu_computes(self) -> bool:
        """Whether the CPU spends more time in the framework's operations than between them."""
        return self.share("host") >= self.share("other")

    def bottleneck(self, *, has_gpu: bool, misses_gpu: bool, starting_collectives: float = 0) -> Bottleneck:
        """`starting_collectives` is the share in which the GPU idles while the host starts them."""
        host = self.share("host", "other") if has_gpu else 0
        stalls: list[Bottleneck] = ["input", "transfer", "compile", "startup"]
        shares = {stall: self.share(stall) for stall in stalls if self.share(stall) >= host / 2}
        communication = self.share("communication") + starting_collectives
        computing = self.share("device" if has_gpu else "host")
        if communication >= max(computing, host - starting_collectives) / 2:
            shares["communication"] = communication
        stall = max(shares, key=lambda part: shares[part], default=None)
        if stall and shares[stall] >= _STALL_SHARE:
            return stall
        if self.share("device") and self.share("device") >= _DEVICE_BOUND_SHARE * (1 - self.share("communication")):
            return "device"
        return "unknown" if misses_gpu or not self.total else "host"
