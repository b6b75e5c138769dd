"""What the frameworks' files hand to the rest. Every size is in bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

SCHEMA = 1
MIB, GIB = 2**20, 2**30
HOST = "host"
"""A device is this, `cuda:N` in CUDA's order, or a framework's own name for some other accelerator."""


class Block(NamedTuple):
    """The memory behind one tensor."""

    device: str
    size: int
    shape: tuple[int, ...]
    dtype: str
    address: int | None
    identity: int
    """Stands in for an address that can't be had: blocks with the same one are the same memory."""
    is_view: bool = False
    """The block is larger than the shape needs."""
    locate: Callable[[], int | None] | None = None
    """Finds the address, where that is too dear to do for every block."""


@dataclass(frozen=True)
class Kind:
    """How to look into one of a framework's classes, without running what a subclass overrides."""

    role: Literal["tensor", "parameter", "variable", "model", "optimizer", "graph", "container"]
    """A parameter is always a weight. A variable is one too, unless it is an optimizer's."""
    blocks: Callable[[Any], Iterable[Block]] | None = None
    parts: Callable[[Any], Iterable[tuple[str, object]]] | None = None
    """The steps to follow, with their labels. Without it, every reference is followed."""
    title: Callable[[Any], str | None] | None = None
    """A name that says more than the path to the object does."""


OPAQUE = Kind("container", parts=lambda _: ())
"""For a class that holds no tensor, and leads to a great many other objects."""


@dataclass(frozen=True)
class Pool:
    """One framework's allocator on one GPU."""

    framework: str
    device: str
    in_use: int
    peak: int | None = None
    reserved: int | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Setting:
    """An environment variable that a framework reads once."""

    variable: str
    value: str
    is_late: bool
    was_missed: bool = False
    """It has this value now, but got it after the framework had looked."""


@dataclass(frozen=True)
class Failure:
    """What an out-of-memory error says of itself."""

    framework: str | None = None
    device: str | None = None
    asked: int | None = None
    total: int | None = None
    free: int | None = None
    in_use: int | None = None
    reserved: int | None = None
    limit: int | None = None
    own: int | None = None
    """All that this process had on the GPU."""
    is_outside_pool: bool = False
    """CUDA or one of its libraries asked, which can't use what an allocator has reserved."""
    disguise: str | None = None
    """The words of an error that does not say so, and counts only if the GPU's state bears it out."""
    is_old_format: bool = False
