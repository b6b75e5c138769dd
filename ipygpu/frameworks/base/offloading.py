"""The capability behind `%gpumem --offload`. Every size is in bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

Reason = Literal["cuda-graph", "distributed", "shared", "memory-pool", "hook", "unsupported", "hidden"]
"""Why memory has to stay on its GPU."""


class Piece(NamedTuple):
    """One allocation, with all the tensors that share it."""

    device: str
    """The GPU that it is on, or is to return to."""
    size: int
    place: tuple[str, int]
    """Its device and address before the move, as a `Block` gives them."""
    reason: Reason | None = None


class Plan(NamedTuple):
    """It keeps the tensors alive, so it must not outlive the command."""

    pieces: list[Piece]
    run: Callable[[], None]
    """Moves the pieces that have no reason to stay. Wherever it stops, each is whole, in one place or the other."""
    still_in_ram: int = 0
    """For a restore: the copies in RAM that can't be released, because an array of another library points to them."""


class NoRoomError(Exception):
    """A GPU has no room for what is to return to it. Nothing has been moved."""

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.device = device


class Offloader:
    """Moves a framework's tensors to RAM and back. It remembers what it has moved, and keeps none of it alive."""

    def plan_offload(self) -> Plan:
        raise NotImplementedError

    def plan_restore(self) -> Plan:
        raise NotImplementedError

    def offloaded(self) -> Mapping[str, int]:
        """What is in RAM now, by the GPU that it came from. This is called before every cell."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Return to the driver all the memory that no tensor is using."""

    def close(self) -> None:
        """Nothing is offloaded any more."""
