"""What the code was doing when it freed each allocation, which tells an activation or a gradient from a temporary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ipygpu.frameworks.base.allocations import Allocation, Phase
from ipygpu.frameworks.torch.allocations.layers import BACKWARD, OUTSIDE, UNHOOKED
from ipygpu.frameworks.torch.allocations.stacks import Stacks


def note_phases(
    allocations: Sequence[Allocation],
    events: Sequence[Mapping[str, Any]],
    refusals: Iterable[int],
    stacks: Stacks | None,
) -> None:
    """Sets each `freed_in`, from the events' stacks or else from the marks that `layers` gave them.

    `refusals` numbers the events that came next after running out of memory.
    """
    freed = {allocation.end: allocation for allocation in allocations if allocation.end is not None}
    if not (stacks and _read_phases(freed, events, stacks)):
        _infer_phases(allocations, freed, len(events))
    if stacks is None:
        _read_marks(freed, events)
    # The error frees a forward pass's activations on its way out, and so from inside that pass.
    for first in set(refusals):
        for number in range(first, len(events)):
            if (allocation := freed.pop(number, None)) is None:
                break
            if _phase_of(allocation) == "layer":
                allocation.freed_in = "other"


def _phase_of(allocation: Allocation) -> Phase | None:
    return allocation.origin.phase if allocation.origin else None


def _read_phases(freed: Mapping[int, Allocation], events: Sequence[Mapping[str, Any]], stacks: Stacks) -> bool:
    """Says whether the frees have stacks of their own. Unless `context` is "all", each has that of its allocation."""
    if not any(events[number].get("frames") for number in freed):
        return False
    origins = {number: stacks.origin(events[number].get("frames", ())) for number in freed}
    pairs = [(allocation.origin, origins[number]) for number, allocation in freed.items() if allocation.origin]
    if not pairs or any(made != ended for made, ended in pairs):
        for number, allocation in freed.items():
            allocation.freed_in = origins[number].phase
        return True
    if len({made.phase for made, _ in pairs}) > 1:  # within one phase, the stacks may agree by chance
        for number, allocation in freed.items():
            if allocation.origin is None and events[number].get("frames"):
                allocation.origin = origins[number]
    return False


def _read_marks(freed: Mapping[int, Allocation], events: Sequence[Mapping[str, Any]]) -> None:
    """Corrects the phases that were inferred."""
    for number, allocation in freed.items():
        mark = events[number]["user_metadata"]
        if mark == BACKWARD:
            allocation.freed_in = "backward"
        elif mark not in (OUTSIDE, UNHOOKED):
            allocation.freed_in = "layer"
        elif allocation.freed_in == "backward" or (mark == OUTSIDE and allocation.freed_in == "layer"):
            allocation.freed_in = "other"


def _infer_phases(allocations: Sequence[Allocation], freed: Mapping[int, Allocation], events: int) -> None:
    """A free is taken to be in the phase of the allocation before it."""
    made = {allocation.start: allocation for allocation in allocations if allocation.start >= 0}
    last: list[Phase | None] = []
    phase = None
    for number in range(events):
        if number in made:
            phase = _phase_of(made[number]) or phase
        last.append(phase)

    # An optimizer that allocates nothing leaves no trace between a backward pass and the freeing of its gradients.
    # They are then the last to go, and each has a weight of its size.
    kept = [allocation for allocation in allocations if allocation.end is None]
    weights = Counter(allocation.size for allocation in kept if _phase_of(allocation) in (None, "loading"))
    of_backward = Counter(allocation.size for allocation in kept if _phase_of(allocation) == "backward")
    following: Phase | None = None
    for number in reversed(range(events)):
        if number in made and (following := last[number]) == "backward":
            of_backward[made[number].size] -= 1
        if allocation := freed.get(number):
            allocation.freed_in = last[number]
            if _phase_of(allocation) == "backward":
                of_backward[allocation.size] += 1
                is_after_backward = last[number] == "backward" and following not in ("backward", "optimizer")
                if is_after_backward and of_backward[allocation.size] <= weights[allocation.size]:
                    allocation.freed_in = "other"
