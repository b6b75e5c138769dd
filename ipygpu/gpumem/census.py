"""The live tensors, by the name that holds them. What it returns refers to none of them."""

from __future__ import annotations

import gc
import heapq
import math
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.memory import Block
from ipygpu.gpumem import naming, roots, storage
from ipygpu.gpumem.ownership import Ownership, Role
from ipygpu.gpumem.roots import Root, RootKind
from ipygpu.gpumem.walk import Graph
from ipygpu.system.introspection import name_of

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_WALK_SHARE = 0.5
"""Of the budget. The rest is for sorting out what was found."""
_NAMED_PER_ROLE = 3


@dataclass(frozen=True)
class Tensor:
    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: str
    bytes: int
    is_view: bool


@dataclass(frozen=True)
class Holder:
    """What one name holds on one device."""

    name: str
    kind: RootKind
    type: str | None
    cell: int | None
    device: str
    bytes: int
    count: int
    roles: Mapping[Role, int]
    largest: tuple[Tensor, ...]
    shared_with: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        largest = [asdict(tensor) | {"shape": list(tensor.shape)} for tensor in self.largest]
        return vars(self) | {"roles": dict(self.roles), "largest": largest, "shared_with": list(self.shared_with)}


class Unseen(NamedTuple):
    """Storage that no variable holds."""

    device: str
    size: int
    tensors: list[weakref.ref[Any]]


@dataclass(frozen=True)
class Census:
    holders: tuple[Holder, ...]
    budget: float
    unfinished: tuple[str, ...] = ()
    """The names whose search the budget cut short."""
    outputs: tuple[tuple[str, int], ...] = ()
    """The name and `id` of each cached output that holds a tensor, whether or not a variable does too."""
    unseen: tuple[Unseen, ...] = ()

    def on(self, device: str | None) -> list[Holder]:
        return [holder for holder in self.holders if holder.device == device]


class _Share(NamedTuple):
    size: int
    number: int
    block: Block


def take(shell: InteractiveShell | None, budget: float, cells: Mapping[str, int] | None = None) -> Census:
    """`cells` says where each variable was last assigned."""
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise IpygpuError("The budget must be a number of seconds above zero.")
    deadline = time.perf_counter() + _WALK_SHARE * budget
    graph, starts = Graph(roots.fences(shell)), roots.find(shell)
    was_collecting = gc.isenabled()
    gc.disable()  # one full collection can take the whole budget, and runs the user's finalisers
    try:
        graph.explore([root.value for root in starts], deadline)
        return _tally(graph, starts, budget, cells or {})
    finally:  # an interrupt's traceback would keep this frame, and so every object
        graph.clear()
        starts.clear()
        if was_collecting:
            gc.enable()


def _tally(graph: Graph, starts: Sequence[Root], budget: float, cells: Mapping[str, int]) -> Census:
    ownership = Ownership(graph, starts)
    claims = ownership.claims
    shares: dict[tuple[int, str], dict[Role, list[_Share]]] = {}
    unseen = []
    for memory in storage.group(graph.blocks):
        # A variable before a hidden holder, and the whole tensor before a view of it.
        number, block = min(
            memory.users,
            key=lambda it: (
                starts[claims[it[0]].root].kind != "variable",
                -it[1].size,
                it[1].is_view,
                claims[it[0]].order,
            ),
        )
        claim = claims[number]
        by_role = shares.setdefault((claim.root, memory.device), {})
        by_role.setdefault(claim.role, []).append(_Share(memory.size, number, block))
        if len(memory.users) > 1:
            ownership.sharers.setdefault(claim.root, set()).update(claims[user].root for user, _ in memory.users)
        if starts[claim.root].kind != "variable":
            with suppress(TypeError):  # a class that allows no weak references
                tensors = [weakref.ref(graph.objects[user]) for user, _ in memory.users]
                unseen.append(Unseen(memory.device, memory.size, tensors))

    holders = []
    for (position, device), by_role in shares.items():
        root = starts[position]
        sizes = {role: sum(share.size for share in found) for role, found in by_role.items()}
        sharers = sorted(ownership.sharers.get(position, set()) - {position})
        holder = Holder(
            root.name,
            root.kind,
            None if root.kind == "traceback" else name_of(type(root.value)),
            cells.get(root.name) if root.kind == "variable" else root.cell,
            device,
            sum(sizes.values()),
            sum(map(len, by_role.values())),
            dict(sorted(sizes.items(), key=lambda it: -it[1])),
            _largest(graph, ownership, root.name, by_role),
            tuple(dict.fromkeys(starts[other].name for other in sharers)),
        )
        holders.append(holder)
    return Census(
        tuple(sorted(holders, key=lambda it: -it.bytes)),
        budget,
        tuple(starts[position].name for position in graph.unfinished),
        tuple((starts[it].name, id(starts[it].value)) for it in ownership.starts if starts[it].kind == "output"),
        tuple(unseen),
    )


def _largest(graph: Graph, ownership: Ownership, root: str, by_role: dict[Role, list[_Share]]) -> tuple[Tensor, ...]:
    tensors = []
    for role, found in by_role.items():
        for size, number, block in heapq.nsmallest(_NAMED_PER_ROLE, found, key=lambda it: (-it.size, it.number)):
            name = naming.path(root, [(graph.objects[it], graph.kind(it)) for it in ownership.chain(number)])
            tensors.append(Tensor(name, role, block.shape, block.dtype, size, block.is_view))
    return tuple(sorted(tensors, key=lambda it: -it.bytes))
