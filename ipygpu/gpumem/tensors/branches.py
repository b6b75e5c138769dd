"""The large things inside the holders: a list in an object, or a variable of a function in the traceback.

Weights, gradients and optimizer state are left out, and so is what is in RAM.
"""

from __future__ import annotations

import heapq
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CellType, FrameType
from typing import NamedTuple

from ipygpu.gpumem.tensors.naming import Name
from ipygpu.gpumem.tensors.ownership import Ownership
from ipygpu.gpumem.tensors.references import ReferenceGraph
from ipygpu.gpumem.tensors.roots import LAST_TRACEBACK, Root
from ipygpu.gpumem.tensors.storage import Storage
from ipygpu.system.introspection import attributes, is_a
from ipygpu.system.user_code import is_users_file

_LEAST_SHARE = 0.005
_MOST_BRANCHES = 200


class Load(NamedTuple):
    """A storage on a GPU, and the one tensor in it that it is counted under."""

    number: int
    storage: Storage
    is_saved: bool
    """Only an autograd graph has it."""
    has_graph: bool
    """A graph has saved it, or it is the result of one."""
    is_in_step: bool
    """It belongs to the graph that the last error's innermost frames were working on."""


@dataclass(frozen=True)
class Branch:
    name: Name
    identity: int
    device: str
    bytes: int
    saved: int
    with_graph: int
    in_step: int
    """These three are parts of `bytes`, as in `Load`."""
    items: int
    """For a collection, how many of its items hold some of those bytes."""
    is_tensor: bool
    shape: tuple[int, ...] | None
    """A tensor's own, or that of a collection's first item if all of them are tensors."""
    is_view: bool

    @property
    def is_variable(self) -> bool:
        return self.name.path.isidentifier()

    @property
    def kept(self) -> int:
        return self.bytes - self.in_step


def is_collection(value: object) -> bool:
    return any(is_a(value, cls) for cls in (list, tuple, dict, set, deque))


def list_loads(
    graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root], storages: Sequence[tuple[int, Storage]]
) -> list[Load]:
    step = _running_step(graph, ownership, roots) if storages else set()
    loads = []
    for number, storage in storages:
        role = ownership.claims[number].role
        if role in ("tensors", "autograd graph"):
            is_saved = role == "autograd graph"
            is_in_step = bool(step) and any(user in step for user, _ in storage.users)
            loads.append(Load(number, storage, is_saved, is_saved or _has_graph(ownership, number), is_in_step))
    return loads


def _has_graph(ownership: Ownership, number: int) -> bool:
    return any(ownership.role_of(child) == "graph" for child in ownership.children[number])


def _running_step(graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root]) -> set[int]:
    """The tensors that a layer or `backward` was given lead to the whole graph of the step that failed."""
    pending = [
        child
        for number, claim in ownership.claims.items()
        if type(frame := graph.objects[number]) is FrameType
        and roots[claim.root].name == LAST_TRACEBACK
        and _is_inside_library(frame)
        for child in ownership.children[number]
        if child in graph.blocks and _has_graph(ownership, child)
    ]
    found = set(pending)
    while pending:
        fresh = set(ownership.children[pending.pop()]) - found
        found |= fresh
        pending += [number for number in fresh if ownership.role_of(number) == "graph"]
    return found


def _is_inside_library(frame: FrameType) -> bool:
    """The user's `forward` counts, because a library calls it."""
    caller = frame.f_back or frame
    return not (is_users_file(frame.f_code.co_filename) and is_users_file(caller.f_code.co_filename))


def list_branches(
    graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root], loads: Sequence[Load]
) -> Iterator[Branch]:
    """Of the variables and the last traceback, from the largest on each device."""
    claims = ownership.claims
    for device in dict.fromkeys(load.storage.device for load in loads):
        on_device = [load for load in loads if load.storage.device == device]
        sizes = _add_up(ownership, on_device)
        saved = _add_up(ownership, [load for load in on_device if load.is_saved])
        with_graph = _add_up(ownership, [load for load in on_device if load.has_graph])
        in_step = _add_up(ownership, [load for load in on_device if load.is_in_step])
        least = _LEAST_SHARE * sum(load.storage.size for load in on_device)
        large = (n for n, size in sizes.items() if size >= least and _is_branch(graph, ownership, roots, n))
        for number in heapq.nlargest(_MOST_BRANCHES, large, key=sizes.__getitem__):
            items = []
            if is_collection(graph.objects[number]):
                items = [item for item in ownership.children[number] if item in sizes or item in graph.blocks]
            example = min(items) if items and all(item in graph.blocks for item in items) else number
            block = graph.blocks[example][0] if example in graph.blocks else None
            yield Branch(
                ownership.name(roots[claims[number].root].name, ownership.chain(number)),
                id(graph.objects[number]),
                device,
                sizes[number],
                saved[number],
                with_graph[number],
                in_step[number],
                len(items),
                is_tensor=number in graph.blocks,
                shape=block.shape if block else None,
                is_view=block is not None and block.is_view,
            )


def _add_up(ownership: Ownership, loads: Sequence[Load]) -> Counter[int]:
    """The bytes that are counted under each object. An object is claimed after the one that leads to it."""
    sizes: Counter[int] = Counter()
    for load in loads:
        sizes[load.number] += load.storage.size
    for number, claim in reversed(ownership.claims.items()) if loads else ():
        if claim.parent is not None and number in sizes:
            sizes[claim.parent] += sizes[number]
    return sizes


def _is_branch(graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root], number: int) -> bool:
    claim, value = ownership.claims[number], graph.objects[number]
    root = roots[claim.root]
    if claim.role != "tensors" or not (root.kind == "variable" or root.name == LAST_TRACEBACK):
        return False
    if claim.parent is None:
        return root.kind == "variable"
    parent = graph.objects[claim.parent]
    if type(parent) is FrameType or type(parent) is CellType:
        return type(value) is not CellType
    if number in graph.blocks:
        return is_a(parent, dict) or not is_collection(parent)  # a list stands for its tensors
    return is_collection(value) and value is not attributes(parent)
