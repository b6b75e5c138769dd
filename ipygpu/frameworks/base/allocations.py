"""An allocator's history, and the capability that records one or reads it from a snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Phase = Literal["loading", "layer", "backward", "optimizer", "other"]
"""What the code was doing. `loading` builds a model or moves it, and `layer` is the forward pass inside a model."""
Remedy = Literal["accumulation", "checkpointing", "fused attention", "optimizer", "precision"]


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Origin(NamedTuple):
    """What a stack says of an allocation."""

    phase: Phase
    frame: Frame | None = None
    """The innermost line of the user's own code, or else of a library other than the framework."""
    layer: str | None = None
    is_checkpointed: bool = False
    is_attention: bool = False
    """It was made by the softmax of an attention layer."""


@dataclass(slots=True, eq=False)
class Allocation:
    address: int
    size: int
    """As requested."""
    origin: Origin | None
    """None if no stack was kept."""
    start: int = -1
    """The number of the event that made it, or -1 if it is older than the history."""
    end: int | None = None
    """The number of the event that freed it."""
    freed_in: Phase | None = None
    rounding: int = 0
    known_as: Literal["weights", "workspace"] | None = None
    is_float32: bool = False


@dataclass(frozen=True)
class History:
    """One GPU's allocations, from the oldest. An event either makes one or frees one."""

    framework: str
    device: str
    allocations: Sequence[Allocation]
    events: int
    times: Sequence[int] = ()
    """Each event's time in microseconds, where the allocator gives it."""
    is_whole: bool = True
    """False if a recording is known to lack some events."""
    refused: int | None = None
    """The size of the last request that found no room."""


class Recording:
    def is_running(self) -> bool:
        """Whether allocations are being recorded at this moment. Another thread may ask."""
        return False

    def finish(self) -> list[History]:
        """Stop, and leave the framework as it was. Gives a history for each GPU."""
        raise NotImplementedError

    def why_partial(self) -> str | None:
        """After `finish`, a sentence that says why there is no history or only a part of one."""
        return None


class Allocations:
    """No method may import the framework or make it start."""

    def record(self) -> Recording | None:
        """None if the framework is not in use."""
        return None

    def read_snapshot(self, snapshot: object) -> list[History] | None:
        """`snapshot` is any plain data. Gives None if it is not this framework's, and raises ValueError if damaged."""
        return None

    def remedies(self) -> Mapping[Remedy, str]:
        """How to carry out each way of lowering a peak, in this framework's own calls."""
        return {}
