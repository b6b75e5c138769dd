"""The graphs and outputs that variables keep on a GPU, and all the names that must be deleted to release them."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from types import FrameType, FunctionType, MethodType
from typing import NamedTuple

from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.tensors.branches import Load, is_collection
from ipygpu.gpumem.tensors.ownership import Ownership
from ipygpu.gpumem.tensors.references import ReferenceGraph
from ipygpu.gpumem.tensors.roots import Root
from ipygpu.system.introspection import attributes

_MOST_HOLDERS = 8
_MOST_NAMES = 8
_DELETABLE = re.compile(r"\w+(?:(?:\[\d+\])*(?:\.\w+|\['[^'…]*'\]))*")


class KeptResult(NamedTuple):
    names: tuple[str, ...]
    """Each is a variable or an attribute, as `del` takes it."""
    device: str
    bytes: int
    saved: int
    in_step: int
    """These two are parts of `bytes`, as in `Load`."""


def list_kept_results(
    graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root], loads: Sequence[Load]
) -> list[KeptResult]:
    """From the largest. No name is in two of them on one device."""
    by_holder: dict[tuple[int, str], list[Load]] = defaultdict(list)
    for load in loads:
        position = ownership.claims[load.number].root
        # A pruned or normalised layer's weight has a graph too, so in a model only what a graph saved counts.
        is_in_model = ownership.role_of(ownership.root_numbers[position]) == "model"
        if roots[position].kind == "variable" and (load.is_saved if is_in_model else load.has_graph):
            by_holder[position, load.storage.device].append(load)
    largest = sorted((group for group in by_holder.values() if _size(group) >= MIB), key=_size, reverse=True)
    if not largest:
        return []
    handles = _Handles(graph, ownership, roots)
    results: list[KeptResult] = []
    for group in largest[:_MOST_HOLDERS]:
        if names := handles.names(group):
            saved, in_step = (load for load in group if load.is_saved), (load for load in group if load.is_in_step)
            results = _merged(results, KeptResult(names, group[0].storage.device, *map(_size, (group, saved, in_step))))
    return sorted(results, key=lambda result: -result.bytes)


def _size(loads: Iterable[Load]) -> int:
    return sum(load.storage.size for load in loads)


def _merged(results: Sequence[KeptResult], new: KeptResult) -> list[KeptResult]:
    apart = []
    for old in results:
        if old.device == new.device and set(old.names) & set(new.names):
            names = tuple(dict.fromkeys((*old.names, *new.names)))
            new = KeptResult(names, new.device, old.bytes + new.bytes, old.saved + new.saved, old.in_step + new.in_step)
        else:
            apart.append(old)
    return [*apart, new]


class _Handles:
    """Finds what to delete: the tensor or the collection itself, and never the model or trainer that it is in."""

    def __init__(self, graph: ReferenceGraph, ownership: Ownership, roots: Sequence[Root]) -> None:
        self._graph, self._ownership = graph, ownership
        self._variables = {
            roots[position].name: number
            for position, number in ownership.root_numbers.items()
            if roots[position].kind == "variable"
        }
        self._parents: dict[int, list[int]] = defaultdict(list)
        for parent, children in ownership.children.items():
            for child in children:
                self._parents[child].append(parent)

    def names(self, loads: Sequence[Load]) -> tuple[str, ...]:
        """Nothing, if some reference can't be written down, as one from a closure can't."""
        leading = self._ancestors(user for load in loads for user, _ in load.storage.users)
        code = (number for number in leading if self._is_code_or_model(number))
        mixed = self._ancestors(code)
        names: list[str] = []
        queue = deque((name, [number]) for name, number in self._variables.items() if number in leading)
        entered = set()
        while queue and len(names) <= _MOST_NAMES:
            root, chain = queue.popleft()
            last = chain[-1]
            if last in self._graph.blocks or (last not in mixed and self._is_plain_collection(chain)):
                names.append(self._written(root, chain))
            elif last not in entered:
                entered.add(last)
                queue.extend((root, [*chain, child]) for child in self._ownership.children[last] if child in leading)
        is_complete = not queue and all(_DELETABLE.fullmatch(name) for name in names)
        return tuple(dict.fromkeys(names)) if is_complete else ()

    def _ancestors(self, numbers: Iterable[int]) -> set[int]:
        found = set(numbers)
        pending = list(found)
        while pending:
            fresh = set(self._parents[pending.pop()]) - found
            found |= fresh
            pending += fresh
        return found

    def _is_code_or_model(self, number: int) -> bool:
        is_code = any(type(self._graph.objects[number]) is cls for cls in (FunctionType, MethodType, FrameType))
        return is_code or self._is_model(number)

    def _is_model(self, number: int) -> bool:
        return self._ownership.role_of(number) in ("model", "optimizer")

    def _is_plain_collection(self, chain: Sequence[int]) -> bool:
        value = self._graph.objects[chain[-1]]
        if not is_collection(value) or (len(chain) > 1 and value is attributes(self._graph.objects[chain[-2]])):
            return False
        return not any(map(self._is_model, self._ownership.children[chain[-1]]))

    def _written(self, root: str, chain: Sequence[int]) -> str:
        is_in_closure = any(type(self._graph.objects[number]) is FunctionType for number in chain)
        return "" if is_in_closure else str(self._ownership.name(root, chain))
