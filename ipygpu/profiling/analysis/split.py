"""Some time, split into its parts, and the part that limits it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Bottleneck = Literal["input", "device", "host", "transfer", "compile", "unknown"]
PARTS = ("device", "transfer", "input", "compile", "host", "other")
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

    def bottleneck(self, *, has_gpu: bool, misses_gpu: bool) -> Bottleneck:
        stalls: tuple[Bottleneck, ...] = ("input", "transfer", "compile")
        stall = max(stalls, key=self.share)
        host = self.share("host", "other") if has_gpu else 0
        if self.share(stall) >= max(_STALL_SHARE, host / 2):
            return stall
        if self.share("device") >= _DEVICE_BOUND_SHARE:
            return "device"
        return "unknown" if misses_gpu or not self.total else "host"
