"""The capability behind `max_batch`: undoing a step, and telling how much room an allocator has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple


class Copy:
    """What it takes to put one object back. It keeps no GPU memory alive that a step would have released."""

    size = 0
    """The bytes of RAM that `take` needs."""

    def take(self) -> None:
        raise NotImplementedError

    def make_room(self) -> None:
        """Drop what a step has attached to the object. This comes before any copy is restored."""

    def restore(self) -> object:
        """Gives the object, or a new one to go in its place if it is gone."""
        raise NotImplementedError


class Traffic(NamedTuple):
    """An allocator's running totals."""

    allocations: int = 0
    size: int = 0
    refusals: int = 0


class Heap:
    """A model of an allocator, in which a step can be tried without running it."""

    def allocate(self, size: int) -> object | None:
        """Gives a block, or None if there is no room."""
        raise NotImplementedError

    def free(self, block: object) -> None:
        raise NotImplementedError

    def empty_cache(self) -> None:
        """Give the driver what is unused."""


class Layout:
    """Where an allocator's blocks lie at one moment."""

    sizes: Mapping[int, int]
    """The requested size of each block in use, by its address."""
    has_model = False
    """Whether `heap` can tell how this allocator, with its settings, will fragment."""

    def heap(self, capacity: int, *, is_reversed: bool) -> tuple[Heap, dict[int, object]]:
        """A model, and its blocks by address. `is_reversed` makes the other choice between equally good blocks."""
        raise NotImplementedError


class BatchTrials:
    """No method may import the framework or make it start. A `device` is one on which it has a pool."""

    not_restored: str | None = None
    """A sentence about the random state that it has no way to put back."""

    def copy(self, value: object) -> Copy | None:
        """For one of its tensors, variables or generators. It raises IpygpuError for what can't be put back."""
        return None

    def parts(self, value: object) -> Iterable[object] | None:
        """For an object that is put back by restoring its attributes: whatever it holds besides those."""
        return None

    def is_trained(self, value: object) -> bool:
        """Whether it is a model, an optimizer or the like, which a step can be expected to change."""
        return False

    def awaits_state(self, value: object) -> bool:
        """Whether it is an optimizer that has been given work, and has yet to make its state."""
        return False

    def save_random_state(self) -> Callable[[], None] | None:
        """Gives the function that puts the framework's global generators back."""
        return None

    def wait(self, result: object) -> None:
        """Wait for the work of a step that returned this, where running out would otherwise show only later."""

    def capacity(self, device: str) -> int | None:
        """The most that the allocator could hold now, where its pool gives no limit."""
        return None

    def traffic(self, device: str) -> Traffic | None:
        return None

    def layout(self, device: str) -> Layout | None:
        return None
