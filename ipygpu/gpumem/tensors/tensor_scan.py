"""The live tensors, by the name that holds them. What it returns refers to none of them."""

from __future__ import annotations

import heapq
import math
import time
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.memory import HOST, Block
from ipygpu.gpumem.tensors.branches import Branch, list_branches, list_loads
from ipygpu.gpumem.tensors.ownership import Ownership, Role
from ipygpu.gpumem.tensors.references import ReferenceGraph
from ipygpu.gpumem.tensors.results import KeptResult, list_kept_results
from ipygpu.gpumem.tensors.roots import Root, RootKind, find_roots, namespaces
from ipygpu.gpumem.tensors.storage import Storage, group_storages
from ipygpu.system import collector
from ipygpu.system.introspection import name_of

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_SEARCH_SHARE = 0.5
"""The part of the budget for following references. The rest is for sorting out what was found."""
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


class HiddenStorage(NamedTuple):
    """Storage that no variable holds."""

    device: str
    size: int
    tensors: list[weakref.ref[Any]]


class Use(NamedTuple):
    """What one storage on a GPU is for."""

    role: Role
    kind: RootKind
    dtype: str


@dataclass(frozen=True)
class TensorScan:
    holders: tuple[Holder, ...]
    budget: float
    unfinished: tuple[str, ...] = ()
    """The names whose search the budget cut short."""
    outputs: tuple[tuple[str, int], ...] = ()
    """The name and `id` of each cached output that holds a tensor, whether or not a variable does too."""
    hidden_storages: tuple[HiddenStorage, ...] = ()
    uses: Mapping[tuple[str, int], Use] = field(default_factory=dict)
    """By device and address."""
    branches: tuple[Branch, ...] = ()
    results: tuple[KeptResult, ...] = ()
    float32_weights: Mapping[str, int] = field(default_factory=dict)
    """The bytes on each GPU."""

    def holders_on(self, device: str | None) -> list[Holder]:
        return [holder for holder in self.holders if holder.device == device]


class _Charge(NamedTuple):
    """A storage, and the one tensor in it that it is counted under."""

    size: int
    number: int
    block: Block


def scan_tensors(
    shell: InteractiveShell | None,
    budget: float,
    assigning_cells: Mapping[str, int] | None = None,
    more_roots: Sequence[Root] = (),
) -> TensorScan:
    """`assigning_cells` says where each variable was last assigned."""
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise IpygpuError("The budget must be a number of seconds above zero.")
    graph = ReferenceGraph(stop_at=namespaces(shell))
    deadline = time.perf_counter() + _SEARCH_SHARE * budget
    roots = [*find_roots(shell), *more_roots]
    with collector.paused():  # one full collection can take the whole budget, and runs the user's finalisers
        try:
            graph.explore([root.value for root in roots], deadline)
            return _Tally(graph, roots, assigning_cells or {}).result(budget)
        finally:  # an interrupt's traceback would keep this frame, and so every object
            graph.clear()
            roots.clear()


class _Tally:
    """Charges each storage to one root, and adds up the charges."""

    def __init__(self, graph: ReferenceGraph, roots: Sequence[Root], assigning_cells: Mapping[str, int]) -> None:
        self._graph, self._roots, self._assigning_cells = graph, roots, assigning_cells
        self._ownership = Ownership(graph, roots)
        self._charges: dict[tuple[int, str], dict[Role, list[_Charge]]] = {}
        """By a root's position and a device."""
        self._hidden_storages: list[HiddenStorage] = []
        self._uses: dict[tuple[str, int], Use] = {}
        self._on_gpus: list[tuple[int, Storage]] = []
        """Each with the number of the tensor that it is counted under."""
        self._float32_weights: Counter[str] = Counter()
        for storage in group_storages(graph.blocks):
            self._charge(storage)

    def result(self, budget: float) -> TensorScan:
        holders = [self._holder(position, device) for position, device in self._charges]
        roots_with_tensors = [self._roots[position] for position in self._ownership.root_numbers]
        loads = list_loads(self._graph, self._ownership, self._roots, self._on_gpus)
        return TensorScan(
            holders=tuple(sorted(holders, key=lambda holder: -holder.bytes)),
            budget=budget,
            unfinished=tuple(self._roots[position].name for position in self._graph.unfinished),
            outputs=tuple((root.name, id(root.value)) for root in roots_with_tensors if root.kind == "output"),
            hidden_storages=tuple(self._hidden_storages),
            uses=self._uses,
            branches=tuple(list_branches(self._graph, self._ownership, self._roots, loads)),
            results=tuple(list_kept_results(self._graph, self._ownership, self._roots, loads)),
            float32_weights=self._float32_weights,
        )

    def _charge(self, storage: Storage) -> None:
        claims = self._ownership.claims
        number, block = min(storage.users, key=self._precedence)
        claim = claims[number]
        by_role = self._charges.setdefault((claim.root, storage.device), {})
        by_role.setdefault(claim.role, []).append(_Charge(storage.size, number, block))
        if block.address and storage.device != HOST:
            self._uses[storage.device, block.address] = Use(claim.role, self._roots[claim.root].kind, block.dtype)
        if storage.device != HOST:
            self._on_gpus.append((number, storage))
            if claim.role == "weights" and block.dtype == "float32":
                self._float32_weights[storage.device] += storage.size
        if len(storage.users) > 1:
            sharers = self._ownership.sharers.setdefault(claim.root, set())
            sharers.update(claims[user].root for user, _ in storage.users)
        if self._roots[claim.root].kind != "variable":
            with suppress(TypeError):  # a class that allows no weak references
                tensors = [weakref.ref(self._graph.objects[user]) for user, _ in storage.users]
                self._hidden_storages.append(HiddenStorage(storage.device, storage.size, tensors))

    def _precedence(self, user: tuple[int, Block]) -> tuple[bool, int, bool, int]:
        """A variable comes before a hidden holder, and the whole tensor before a view of it."""
        number, block = user
        claim = self._ownership.claims[number]
        return self._roots[claim.root].kind != "variable", -block.size, block.is_view, claim.order

    def _holder(self, position: int, device: str) -> Holder:
        root, by_role = self._roots[position], self._charges[position, device]
        sizes = {role: sum(charge.size for charge in charges) for role, charges in by_role.items()}
        sharers = sorted(self._ownership.sharers.get(position, set()) - {position})
        return Holder(
            name=root.name,
            kind=root.kind,
            type=None if root.kind == "traceback" else name_of(type(root.value)),
            cell=self._assigning_cells.get(root.name) if root.kind == "variable" else root.cell,
            device=device,
            bytes=sum(sizes.values()),
            count=sum(map(len, by_role.values())),
            roles={role: sizes[role] for role in sorted(sizes, key=lambda role: -sizes[role])},
            largest=self._largest(root.name, by_role),
            shared_with=tuple(dict.fromkeys(self._roots[sharer].name for sharer in sharers)),
        )

    def _largest(self, root_name: str, by_role: Mapping[Role, list[_Charge]]) -> tuple[Tensor, ...]:
        tensors = []
        for role, charges in by_role.items():
            largest = heapq.nsmallest(_NAMED_PER_ROLE, charges, key=lambda charge: (-charge.size, charge.number))
            for size, number, block in largest:
                name = str(self._ownership.name(root_name, self._ownership.chain(number)))
                tensors.append(Tensor(name, role, block.shape, block.dtype, size, block.is_view))
        return tuple(sorted(tensors, key=lambda tensor: -tensor.bytes))
