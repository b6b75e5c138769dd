"""One GPU's memory at its highest. Every size is in bytes, as requested, before the allocator rounds it up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ipygpu.frameworks.base.allocations import Phase

Role = Literal["weights", "gradients", "optimizer state", "activations", "temporaries", "other", "unknown"]
"""`other` is known to be none of the first five, as a data set is. `unknown` could be any of them."""
ROLES: tuple[Role, ...] = ("weights", "gradients", "optimizer state", "other", "activations", "temporaries", "unknown")
"""From the bottom of a chart to its top."""
MAIN_ROLES: tuple[Role, ...] = ("weights", "gradients", "optimizer state", "activations", "temporaries")
_LISTED = 50


class Line(NamedTuple):
    """What one line of code had allocated. The place is None for allocations with no Python frame."""

    file: str | None
    line: int | None
    function: str | None
    bytes: int


class Layer(NamedTuple):
    name: str
    bytes: int


class Moment(NamedTuple):
    position: float
    """From 0 at the start of the history to 1 at its end."""
    roles: Mapping[Role, int]


@dataclass(frozen=True)
class Workload:
    """The facts that advice follows from. The defaults call for none."""

    step_activations: int = 0
    """The activations of the training step that was running, without those that variables keep from other steps."""
    float32_weights: int = 0
    attention_scores: int = 0
    """The activations and temporaries that fused attention would not store."""
    blocks: tuple[int, ...] = ()
    """The activations of each of a model's repeated blocks, unless they are checkpointed already."""
    phases: Mapping[Phase, Mapping[Role, int]] = field(default_factory=dict)
    """The highest moment of each phase, where there is a history. Lowering one can leave another as the peak."""


@dataclass(frozen=True)
class Peak:
    device: str
    framework: str | None
    roles: Mapping[Role, int]
    is_exact: bool
    """Otherwise the true peak may have been higher."""
    rounding: int | None = None
    """What the allocator's own counter shows beyond `bytes`."""
    lines: tuple[Line, ...] = ()
    layers: tuple[Layer, ...] = ()
    moments: tuple[Moment, ...] = ()
    seconds: float | None = None
    """How long the history is. Without it, a moment's position counts allocations and not time."""
    workload: Workload = field(default_factory=Workload)

    @property
    def bytes(self) -> int:
        return sum(self.roles.values())

    def largest_roles(self) -> list[tuple[Role, int]]:
        return sorted(((role, size) for role, size in self.roles.items() if size), key=lambda part: -part[1])

    def to_dict(self) -> dict[str, Any]:
        return {
            "bytes": self.bytes,
            "device": self.device,
            "framework": self.framework,
            "is_exact": self.is_exact,
            "rounding": self.rounding,
            "roles": dict(sorted(self.roles.items(), key=lambda part: -part[1])),
            "lines": [line._asdict() for line in self.lines[:_LISTED]],
            "layers": [layer._asdict() for layer in self.layers[:_LISTED]],
        }
