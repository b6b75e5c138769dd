"""The capability behind `%gpumem`, and the figures that it gives. Every size is in bytes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from types import FrameType

    from ipygpu.findings import Fix

MIB, GIB = 2**20, 2**30
HOST = "host"
"""A device is this, `cuda:N` in CUDA's order, or a framework's own name for some other accelerator."""


class Memory:
    """A framework's tensors and its allocator. No method may import the framework or make it start."""

    returns_memory = False
    """Whether its allocator can give unused memory back to the driver."""
    limit_counts_reserve = False
    """Whether the allocator's limit applies to all that it has reserved, and not only to what is in use."""
    idioms: Idioms | None = None

    def kind_of(self, cls: type, name: str) -> Kind | None:
        """How to look into this very class, whose full name is given, if it is one of the framework's."""
        return None

    def pools(self) -> list[Pool]:
        """Its allocator on each GPU where it has started. This is called often, also from another thread."""
        return []

    def empty_cache(self) -> None:
        """Give the allocator's unused memory back to the driver."""

    def preallocation(self) -> Setting | None:
        """What would stop it from taking most of a GPU at once, if it does that or is going to."""
        return None

    def defragmentation(self, failure: Failure) -> Setting | None:
        """What would help against fragmentation, unless that is in force already."""
        return None

    def live_defragmentation(self, failure: Failure) -> str | None:
        """A line of Python that makes that setting in this running process, where that can be done."""
        return None

    def stranded_by(self, device: str, addresses: Container[int]) -> int:
        """The unused memory that can't be given back while the tensors at these addresses stay where they are."""
        return 0

    def running_model(self, frames: Sequence[FrameType]) -> RunningModel | None:
        """The model whose forward pass a traceback ends in. `frames` starts with the outermost."""
        return None

    def gathering(self, frames: Sequence[FrameType]) -> Gathering | None:
        """The loop of a well-known library that keeps each batch's results, if it is among these frames."""
        return None

    def higher_limit(self) -> Setting | str:
        """How to let it use more of a GPU: a setting, or else a sentence."""
        return "Raise the limit that was set on its memory pool."


class Idioms(NamedTuple):
    """How a framework's users write each of these. `{}` stands for a tensor."""

    as_number: str
    without_graph: str
    in_ram: str
    no_graphs: str
    """The first line of a block in which no graph is recorded."""
    backward_calls: tuple[str, ...]
    """The names of the functions that need a graph."""


class RunningModel(NamedTuple):
    depth: int
    """The position of its outermost frame."""
    layer: str
    is_training: bool


class Gathering(NamedTuple):
    depth: int
    """The position of the loop's frame."""
    variable: str
    what: str
    """What that variable holds, as the subject of a sentence, in the plural."""
    fix: Fix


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
    """Finds the address, where that is too slow to do for every block."""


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


def no_parts(value: object) -> Iterable[tuple[str, object]]:
    return ()


OPAQUE = Kind("container", parts=no_parts)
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
    stranded: int = 0
    """The part of the unused reserve that can't be given back, because it shares a block with memory in use."""
    private: int = 0
    """The part of the reserve that belongs to a CUDA graph, or to a pool of the user's own."""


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
    """The framework that raised it, where that is certain."""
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
    """The request went straight to CUDA, so it could not use what a framework's allocator has reserved."""
    disguise: str | None = None
    """The words of an error that does not mention memory. It counts only if the GPU's state bears it out."""
    library: str | None = None
    """The title of what raised it, where that is not a framework."""
    suspects: tuple[str, ...] = ()
    """The frameworks that use these words, where the error does not show who raised it."""
