"""What each allocation was for, from the code that made it, the code that freed it, and what holds it."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field

from ipygpu.frameworks.base.allocations import Allocation, History, Phase
from ipygpu.gpumem.peak.model import Role
from ipygpu.gpumem.tensors.tensor_scan import Use

_NAMED: dict[str, Role] = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer state": "optimizer state",
    "autograd graph": "activations",
}


@dataclass(frozen=True)
class Sightings:
    """What searches for tensors found at the two ends of a history, by device and address."""

    before: Mapping[tuple[str, int], Use] = field(default_factory=dict)
    after: Mapping[tuple[str, int], Use] = field(default_factory=dict)
    is_thorough: bool = False
    """The later search would have found any activation that was left."""
    has_failed: bool = False
    """An error ended the history, perhaps before a backward pass that was to come."""

    def use_of(self, allocation: Allocation, history: History) -> Use | None:
        key = history.device, allocation.address
        later = self.after.get(key) if allocation.end is None else None
        earlier = self.before.get(key) if allocation.start < 0 and history.is_whole else None
        return later if later and (later.role in _NAMED or not earlier) else earlier


class Classifier:
    def __init__(self, history: History, sightings: Sightings) -> None:
        self._history, self._sightings = history, sightings
        self._pass_events: list[int] = []
        self._pass_phases: list[Phase] = []
        self._leaf_sizes: set[int] = set()
        """A gradient is as large as the tensor that it belongs to, which neither pass made."""
        for allocation in history.allocations:
            if allocation.origin and allocation.origin.phase in ("layer", "backward"):
                self._pass_events.append(allocation.start)
                self._pass_phases.append(allocation.origin.phase)
            else:
                self._leaf_sizes.add(allocation.size)

    def role(self, allocation: Allocation) -> Role:
        use = None
        if allocation.end is None or allocation.start < 0:
            use = self._sightings.use_of(allocation, self._history)
            if use and use.role in _NAMED:
                return _NAMED[use.role]
        if allocation.known_as:
            return "other" if allocation.known_as == "workspace" else "weights"
        if allocation.origin is None:
            if allocation.start < 0 and allocation.freed_in == "backward":
                return "activations"
            return "other" if use or self._sightings.is_thorough else "unknown"
        if allocation.end is None:
            return self._role_of_kept(allocation, allocation.origin.phase, is_held=use is not None)
        return self._role_of_freed(allocation, allocation.origin.phase, allocation.end)

    def _role_of_kept(self, allocation: Allocation, phase: Phase, *, is_held: bool) -> Role:
        if phase == "loading":
            return "weights"
        if phase == "optimizer":
            return "optimizer state"
        if phase == "backward":
            return "gradients" if allocation.size in self._leaf_sizes else "other"
        if self._sightings.is_thorough and not is_held:
            return "other"  # a library's workspace or cache
        # The loss is often worked out after the model has returned.
        is_loss = not is_held and self._is_after_last_forward(allocation)
        return "activations" if phase == "layer" or is_loss else "other"

    def _role_of_freed(self, allocation: Allocation, phase: Phase, end: int) -> Role:
        if phase == "backward":
            is_gradient = allocation.freed_in not in ("backward", "layer") and allocation.size in self._leaf_sizes
            return "gradients" if is_gradient else "temporaries"
        if phase == "layer":
            return "temporaries" if allocation.freed_in == "layer" else "activations"
        if phase == "other" and allocation.freed_in == "backward":
            return "activations"
        events = self._pass_events
        if bisect.bisect(events, allocation.start) == bisect.bisect(events, end):
            return "weights" if phase == "loading" and allocation.freed_in != "loading" else "temporaries"
        # It lived through a forward or backward pass.
        if phase == "optimizer":
            return "optimizer state"
        return "weights" if phase == "loading" else "other"

    def _is_after_last_forward(self, allocation: Allocation) -> bool:
        return self._pass_phases[-1:] == ["layer"] and allocation.start > self._pass_events[-1]
