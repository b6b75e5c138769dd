"""Finds the weights of a model that was built before its history began, and so left no stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ipygpu.frameworks.base.allocations import Allocation, History
from ipygpu.gpumem.peak.roles import Classifier, Sightings


def mark(history: History) -> None:
    """Each gradient has a weight of its size. Of several blocks with that size, any one gives the same total."""
    older = [allocation for allocation in history.allocations if allocation.start < 0 and allocation.origin is None]
    if not older:
        return
    roles = list(zip(history.allocations, map(Classifier(history, Sightings()).role, history.allocations), strict=True))
    missing = _most_at_once(allocation for allocation, role in roles if role == "gradients")
    missing -= _most_at_once(allocation for allocation, role in roles if role == "weights")
    for allocation in older:
        if allocation.end is None and allocation.known_as is None and missing[allocation.size] > 0:
            missing[allocation.size] -= 1
            allocation.known_as = "weights"


def _most_at_once(allocations: Iterable[Allocation]) -> Counter[int]:
    """By size, how many were alive together."""
    changes = []
    for allocation in allocations:
        changes.append((allocation.start, 1, allocation.size))
        if allocation.end is not None:
            changes.append((allocation.end, -1, allocation.size))
    alive: Counter[int] = Counter()
    most: Counter[int] = Counter()
    for _, change, size in sorted(changes):
        alive[size] += change
        most[size] = max(most[size], alive[size])
    return most
