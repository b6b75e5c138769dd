"""How each of a step's allocations grows with the batch, from two runs of different sizes."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ipygpu.frameworks.base.allocations import Allocation

_POWER_TOLERANCE = 0.1
_WORKSPACE_LIFE = 12
"""In events. An operation frees its workspace before the next operation starts."""


class Growth(NamedTuple):
    """An allocation's size is `fixed + factor * batch ** power`."""

    fixed: float
    factor: float = 0
    power: float = 1

    def at(self, batch: int) -> int:
        return round(self.fixed + self.factor * math.pow(batch, self.power))


def compare(large: Sequence[Allocation], batch: int, small: Sequence[Allocation], small_batch: int) -> list[Growth]:
    """One for each allocation of the larger run."""
    if len(large) == len(small):
        pairs = [(one.size, other.size) for one, other in zip(large, small, strict=True)]
        if all(size >= small_size for size, small_size in pairs):
            return [_growth(size, batch, small_size, small_batch) for size, small_size in pairs]

    # One run has made something only once, or an operation has chosen another algorithm.
    partners = _Partners([allocation.size for allocation in small], abs(len(large) - len(small)))
    growths = []
    for allocation in large:
        size = allocation.size
        partner = partners.find(size * small_batch**power / batch**power for power in range(3))
        if partner is not None:
            growths.append(_growth(size, batch, small[partner].size, small_batch))
        elif is_workspace(allocation):
            growths.append(Growth(size / 2, size / 2 / batch))  # such as a sum's, which grows only up to a point
        else:
            growths.append(Growth(0, size / batch))
    return growths


def recognise(
    other: Sequence[Allocation], batch: int, known: Sequence[Allocation], growths: Sequence[Growth]
) -> list[int | None]:
    """For each allocation of another run, which one of the known step it is."""
    # At a small size, a gradient can be as large as an activation. It is the one that outlives the step.
    keys = [(growth.at(batch), allocation.end is None) for allocation, growth in zip(known, growths, strict=True)]
    partners = _Partners(keys, abs(len(other) - len(known)))
    return [partners.find([(allocation.size, allocation.end is None)]) for allocation in other]


def is_workspace(allocation: Allocation) -> bool:
    return allocation.end is not None and allocation.end - allocation.start <= _WORKSPACE_LIFE


class _Partners:
    """Walks through a run beside another. Sizes repeat, so a partner is the nearest allocation of a size that suits."""

    def __init__(self, keys: Sequence[Hashable], extras: int) -> None:
        self._positions: defaultdict[Hashable, list[int]] = defaultdict(list)
        for position, key in enumerate(keys):
            self._positions[key].append(position)
        self._next, self._reach = 0, extras + _WORKSPACE_LIFE

    def find(self, keys: Iterable[Hashable]) -> int | None:
        candidates = []
        for key in keys:
            positions = self._positions.get(key, [])
            index = bisect.bisect_left(positions, self._next)
            candidates += positions[max(0, index - 1) : index + 1]
        # One that has been passed has probably had its partner.
        best = min(candidates, key=lambda at: max(at - self._next, 8 * (self._next - at)), default=None)
        if best is not None and 0 <= best - self._next <= self._reach:
            self._next = best + 1
        return best


def _growth(size: int, batch: int, small_size: int, small_batch: int) -> Growth:
    slope = (size - small_size) / (batch - small_batch)
    if size * small_batch < small_size * batch:
        return Growth(size - slope * batch, slope)
    # As fast as the batch, or faster. Unless it is a clear power of it, a workspace has changed its size.
    power = math.log(size / small_size, batch / small_batch) if small_size else 1
    power = round(power) if abs(power - round(power)) < _POWER_TOLERANCE else 1
    return Growth(0, size / batch**power, power)
