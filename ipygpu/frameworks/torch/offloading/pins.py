"""Finds the GPU memory that something else may point to, which therefore has to stay where it is."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ipygpu.frameworks.base.offloading import Reason
from ipygpu.frameworks.torch.offloading.census import Census, is_accumulator, torch_module
from ipygpu.frameworks.torch.offloading.groups import Group, can_move
from ipygpu.system.introspection import attributes, bases, is_a, members, module_of

_INTERFACE = "__cuda_array_interface__"
_DISTRIBUTED = ("torch.nn.parallel.distributed", "torch.distributed.fsdp", "torch.distributed._composable")
_DEPTH = 3
"""Enough for an object, one of its registries, and a list or a tensor subclass in that."""


def has_cuda_graph(census: Census) -> bool:
    """A graph replays bare addresses, and does not tell which."""
    for graph in census.instances(torch_module().cuda.CUDAGraph):
        with suppress(RuntimeError):  # it was never captured, or has been reset
            torch_module()._C._CUDAGraph.pool(graph)
            return True
    return False


class _Ranges:
    """Ranges of addresses. CUDA gives all GPUs one address space."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(ranges)
        self._starts = [start for start, _ in ordered]
        self._ends = list(itertools.accumulate((start + size for start, size in ordered), max))

    def overlap(self, storage: Any) -> bool:
        before = bisect.bisect_left(self._starts, storage.data_ptr() + storage.nbytes())
        return before > 0 and self._ends[before - 1] > storage.data_ptr()


class Pins:
    def __init__(self, census: Census, groups: Sequence[Group]) -> None:
        self.has_cuda_graph = has_cuda_graph(census)
        self._distributed = _held_by(_distributed_objects(census))
        self._wrapped = _held_by(entry.tensor for entry in census.entries.values() if entry.is_wrapper)
        self._pools = _Ranges(_private_segments(census))

        storages = [storage for group in groups for storage in group.storages.values()]
        entries = [entry for group in groups for entry in group.entries]
        accumulators = [node for entry in entries for node in entry.nodes if is_accumulator(node)]
        self._referenced: set[int] = set()
        exporters = census.matching(_exports_arrays)
        for referrer, found in census.referrers(
            {*map(id, (*storages, *accumulators)), *(id(e.tensor) for e in entries)}
        ):
            self._referenced |= found
            own = referrer if type(referrer) is dict else attributes(referrer)
            if _INTERFACE in own:
                exporters.append(own)
        foreign = [storage for storage in storages if storage.nbytes() and not _is_pytorchs_alone(storage)]
        self._shared = _Ranges(
            [*((storage.data_ptr(), storage.nbytes()) for storage in foreign), *_pointers(exporters)]
        )

    def reason(self, group: Group) -> Reason | None:
        storages, tensors = group.storages.values(), {id(entry.tensor) for entry in group.entries}
        if self.has_cuda_graph:
            return "cuda-graph"
        if not tensors.isdisjoint(self._distributed):
            return "distributed"
        if any(map(self._shared.overlap, storages)):
            return "shared"
        if any(map(self._pools.overlap, storages)):
            return "memory-pool"
        if not tensors.isdisjoint(self._wrapped) or not all(map(can_move, group.entries)):
            return "unsupported"
        # A parameter gets a new accumulator when it changes device. One is kept only for the sake of its hooks.
        if any(
            is_accumulator(node) and id(node) in self._referenced for entry in group.entries for node in entry.nodes
        ):
            return "hook"
        has_unknown_user = any(id(storage) in self._referenced for storage in storages) or any(
            torch_module()._C._storage_Use_Count(key) > 1 + users for key, users in group.users.items()
        )
        return "hidden" if has_unknown_user or any(entry.has_unknown_holder for entry in group.entries) else None


def _is_pytorchs_alone(storage: Any) -> bool:
    """Memory that came from another library or process, or was sent to a process, is freed in another way."""
    return bool(torch_module()._C._has_Standard_Deleter(storage._cdata))


def _exports_arrays(cls: type) -> bool:
    return not issubclass(cls, torch_module().Tensor) and any(_INTERFACE in members(base) for base in bases(cls))


def _pointers(exporters: Iterable[Any]) -> Iterator[tuple[int, int]]:
    for exporter in exporters:
        with suppress(Exception):  # an array that is in RAM, or has been deleted
            interface = exporter[_INTERFACE] if type(exporter) is dict else getattr(exporter, _INTERFACE)
            yield int(interface["data"][0]), 1


def _distributed_objects(census: Census) -> list[object]:
    """DDP's and FSDP's objects, and the modules inside them."""
    found = census.matching(lambda cls: any(module_of(base).startswith(_DISTRIBUTED) for base in bases(cls)))
    seen = set(map(id, found))
    for value in found:
        children = attributes(value).get("_modules")
        for child in dict.values(children) if is_a(children, dict) else ():  # type: ignore[arg-type]
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def _held_by(owners: Iterable[object]) -> set[int]:
    """The `id` of each tensor among their attributes."""
    tensor_class, held = torch_module().Tensor, set()
    level: list[Any] = [value for owner in owners for value in attributes(owner).values()]
    for _ in range(_DEPTH):
        values, level = level, []
        for value in values:
            if issubclass(type(value), tensor_class):
                held.add(id(value))
                level += attributes(value).values()
            elif is_a(value, dict):
                level += dict.values(value)
            elif type(value) in (list, tuple):
                level += value
    return held


def _private_segments(census: Census) -> list[tuple[int, int]]:
    """A tensor is put in a pool of its own for a purpose, and would not return to it."""
    cuda = torch_module().cuda
    pools = {tuple(pool.id) for pool in census.instances(getattr(cuda, "MemPool", None))}
    segments = cuda.memory_snapshot() if pools else []
    return [(part["address"], part["total_size"]) for part in segments if tuple(part["segment_pool_id"]) in pools]
