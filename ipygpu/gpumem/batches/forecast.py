"""Predicts a training loop at any batch size, from the allocator's history at two smaller ones.

The peak is the highest of several lines, and at small sizes a flat one hides the others. So this does not extend the
peak. It finds how each allocation grows, and plays the step again at the new size, in a model of the allocator.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

from ipygpu.frameworks.base.allocations import Allocation, History
from ipygpu.frameworks.base.batches import Heap, Layout
from ipygpu.gpumem.batches.growth import Growth, compare, is_workspace, recognise

LARGEST_SIZE = 2**40
VERIFYING_STEPS = 2
_STEPS = 12
"""Fragmentation settles, or stops the loop, within the first few."""
_SPARE = 0.01
"""The part of the GPU to leave free where that costs little, since a context grows as its kernels load."""
_SPARE_WITHOUT_MODEL = 0.04
_MOST_CAUTION = 1.07
"""How far below the largest size that fits the answer may be."""
_TOLERANCE = 0.04
_MOST_EXTRA_ALLOCATIONS = 2


class Sample(NamedTuple):
    batch: int
    history: History


@dataclass(frozen=True)
class _Step:
    growths: Sequence[Growth]
    events: Sequence[tuple[int, bool]]
    """An allocation's number and whether it is freed. A negative number is minus the size of an earlier step's."""
    previous_batch: int


class _Level(Heap):
    """An allocator that wastes nothing."""

    def __init__(self, level: int) -> None:
        self._level = self.peak = level

    def allocate(self, size: int) -> int:
        self._level += size
        self.peak = max(self.peak, self._level)
        return size

    def free(self, block: Any) -> None:
        self._level -= block


class Forecast:
    """For one GPU, and for a loop that starts from `layout`."""

    def __init__(self, samples: Sequence[Sample], layout: Layout, capacity: int, *, is_restored: bool) -> None:
        """The samples ran in a row. The first made the optimizer's state, and the last is larger than the others."""
        first, (second, larger) = samples[0], samples[-2:]
        self._layout, self._capacity = layout, capacity
        small, large = _made(second.history), _made(larger.history)
        self.is_usable = len(large) <= _MOST_EXTRA_ALLOCATIONS * len(small)  # or the step loops over its samples
        growths = compare(large, larger.batch, small, second.batch)
        self._usual = self._first = _step_of(larger.history, large, growths, second.batch)

        lasting = {(old.address, old.size) for old in larger.history.allocations if old.start < 0 and old.end is None}
        remaining = lasting & layout.sizes.items()
        self._loose = {address: size for address, size in layout.sizes.items() if (address, size) not in remaining}
        # A step that makes its gradients only now and then looks like a leak, unless two in a row are seen.
        self._is_steady = second is not first and _kept(second.history) == _kept(larger.history)
        # Where a step's tensors stay, the user's loop goes on from the steps that verify a size, in an emptied cache.
        self._goes_on = not is_restored and any(new.end is None for new in large)
        # The user's loop will make the optimizer's state again, in the gaps that its first step leaves.
        made = [new for new in _made(first.history) if new.end is not None or (new.address, new.size) not in remaining]
        if state := {new for new in made if new.end is None and (new.address, new.size) in lasting}:
            self._first = _first_step(first, made, state, large, growths)

    def peak(self, batch: int, steps: int = VERIFYING_STEPS) -> int:
        """In requested bytes."""
        level = _Level(sum(self._layout.sizes.values()))
        self._play(level, dict(self._loose), batch, steps)
        return level.peak

    def line(self, batch: int) -> tuple[int, int] | None:
        """The bytes for each sample and the fixed bytes, where the peak is on a straight line at this size."""
        before, at, after = (self.peak(batch + change) for change in (-1, 0, 1))
        slope = after - at if at == before else at - before
        is_curved = any(growth.power != 1 for growth in self._usual.growths)
        return None if is_curved else (slope, at - slope * batch)

    def largest(self, limit: int) -> int | None:
        """None if no size would fill the GPU."""
        top = self.without_fragmentation(limit)
        if top == LARGEST_SIZE:
            return None
        if not self._layout.has_model:
            safe = self._largest_under(round(self._capacity * (1 - _SPARE_WITHOUT_MODEL)), top)
            safe = max(safe, _lowest(top))
            return safe if self.is_tight(safe) else top
        # A size may fail where a larger one fits, so this goes down from the top, and does not bisect.
        top = next((size for size in _downwards(top, 1) if self._fits(size)), 1)
        if top == limit:
            return top
        sizes = _downwards(top, _lowest(top))
        return next((size for size in sizes if self._fits_safely(size) and self.is_tight(size)), top)

    def without_fragmentation(self, limit: int) -> int:
        return self._largest_under(self._capacity, limit)

    def is_tight(self, batch: int) -> bool:
        """Whether a loop that is 10% larger fails, whichever way that is rounded."""
        if not self._is_steady and self.peak(batch, _STEPS) - self.peak(batch) > _SPARE * self._capacity:
            return False
        larger = {max(batch + 1, batch * 11 // 10), tenth_more(batch)}
        if self._layout.has_model:
            return not any(map(self._fits, larger))
        return self.peak(min(larger)) > self._capacity

    def check(self, sample: Sample) -> bool:
        """Whether the second step of a real loop went as predicted. What it used less counts as room from now on."""
        changes = [0] * (sample.history.events + 1)
        for allocation in sample.history.allocations:
            changes[allocation.start + 1] += allocation.size
            if allocation.end is not None:
                changes[allocation.end + 1] -= allocation.size
        real, predicted = max(accumulate(changes)), self.peak(sample.batch)
        self._capacity += max(0, predicted - real)
        # A workspace may grow in its own way. If the step has capped its batch, though, no size is as predicted.
        sizes = {allocation.size for allocation in _made(sample.history)}
        growing = [growth.at(sample.batch) in sizes for growth in self._usual.growths if growth.factor]
        tolerance = _TOLERANCE if 2 * sum(growing) > len(growing) else _TOLERANCE / 10
        return abs(real / predicted - 1) <= tolerance

    def _largest_under(self, capacity: int, limit: int) -> int:
        low, high = 1, limit
        if self.peak(high) <= capacity:
            return high
        while high > max(low + 1, low * 1.002):
            middle = max(low + 1, math.isqrt(low * high))
            low, high = (middle, high) if self.peak(middle) <= capacity else (low, middle)
        return low

    def _fits(self, batch: int, spare: float = 0, *, is_reversed: bool = False) -> bool:
        heap, blocks = self._layout.heap(round(self._capacity * (1 - spare)), is_reversed=is_reversed)
        return self._play(heap, blocks, batch, _STEPS)

    def _fits_safely(self, batch: int) -> bool:
        return self._fits(batch, _SPARE, is_reversed=True) and self._fits(batch, _SPARE) and self._fits(batch)

    def _play(self, heap: Heap, blocks: Mapping[int, object], batch: int, steps: int) -> bool:
        left: Iterable[tuple[Growth, object]] = [(Growth(size), blocks[at]) for at, size in self._loose.items()]
        for count, step in enumerate((self._first, *[self._usual] * (steps - 1))):
            if count == VERIFYING_STEPS and self._goes_on:
                heap.empty_cache()
            earlier: defaultdict[int, deque[object]] = defaultdict(deque)
            for growth, block in left:
                earlier[growth.at(step.previous_batch)].append(block)
            sizes = {growth: growth.at(batch) for growth in set(step.growths)}
            live: dict[int, object] = {}
            for number, is_freed in step.events:
                if not is_freed:
                    live[number] = heap.allocate(sizes[step.growths[number]])
                    if live[number] is None:
                        return False
                elif number >= 0:
                    heap.free(live.pop(number))
                elif earlier[-number]:
                    heap.free(earlier[-number].popleft())
            left = [(step.growths[number], block) for number, block in live.items()]
        return True


def tenth_more(batch: int) -> int:
    return -(-batch * 11 // 10)


def _lowest(top: int) -> int:
    return math.ceil(top / _MOST_CAUTION)


def _downwards(top: int, lowest: int) -> Iterable[int]:
    while top >= lowest:
        yield top
        top -= max(1, top // 100)


def _made(history: History) -> list[Allocation]:
    return [allocation for allocation in history.allocations if allocation.start >= 0]


def _kept(history: History) -> int:
    """How many more allocations are alive after it than before."""
    return sum((each.end is None) - (each.start < 0) for each in history.allocations)


def _step_of(history: History, made: Sequence[Allocation], growths: Sequence[Growth], previous_batch: int) -> _Step:
    events = [(allocation.start, number, False) for number, allocation in enumerate(made)]
    events += [(allocation.end, number, True) for number, allocation in enumerate(made) if allocation.end is not None]
    events += [(old.end, -old.size, True) for old in history.allocations if old.start < 0 and old.end is not None]
    return _Step(growths, [(number, is_freed) for _, number, is_freed in sorted(events)], previous_batch)


def _first_step(
    first: Sample,
    made: Sequence[Allocation],
    state: Collection[Allocation],
    usual: Sequence[Allocation],
    usual_growths: Sequence[Growth],
) -> _Step:
    """The step that makes the state, with the workspaces that it was too small to need."""
    others = [new for new in made if new not in state]
    partners = dict(zip(others, recognise(others, first.batch, usual, usual_growths), strict=True))
    taken = set(partners.values())
    allocations, growths = [], []
    for new in made:
        partner = partners.get(new)
        allocations.append(new)
        growths.append(Growth(new.size) if partner is None else usual_growths[partner])
        for extra in range(partner + 1, len(usual)) if partner is not None else ():
            if extra in taken or not is_workspace(usual[extra]):
                break
            taken.add(extra)
            allocations.append(replace(usual[extra], start=new.start, end=new.start))
            growths.append(usual_growths[extra])
    return _step_of(first.history, allocations, growths, first.batch)
