"""Tensors that have to move together, and the move itself.

A tensor moves by having its `.data` replaced, as in `Module.to`, so it is a valid tensor at every moment. Freeing its
storage in place would be simpler, but one kernel launched on it would then ruin the CUDA context.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ipygpu.frameworks.torch.memory import SPARSE_PARTS
from ipygpu.frameworks.torch.offloading.census import Entry, data_setter, read, torch_module


@dataclass(eq=False)
class Group:
    """Tensors that share storages, with their gradients."""

    device: str
    """The GPU that they are on, or are to return to."""
    entries: list[Entry] = field(default_factory=list)
    storages: dict[int, Any] = field(default_factory=dict)
    """By `_cdata`, the address of the storage's C++ object."""
    users: dict[int, int] = field(default_factory=dict)
    """For each storage, the number of these tensors that are in it."""


def _parts(tensor: Any) -> list[Any]:
    """The dense tensors that a tensor is made of."""
    if names := SPARSE_PARTS.get(str(read(tensor, "layout"))):
        plain = read(tensor, "detach")()  # or `values` would add to the graph
        return [read(plain, name)() for name in names]
    return [tensor]


def storages_of(tensor: Any) -> list[Any]:
    with suppress(RuntimeError, NotImplementedError):  # a wrapper has no memory of its own
        storages = [read(part, "untyped_storage")() for part in _parts(tensor)]
        if all(storage.device.type != "meta" for storage in storages) and any(map(_address, storages)):
            return storages
    return []


def _address(storage: Any) -> int:
    return int(storage.data_ptr()) if storage.nbytes() else 0


def can_move(entry: Entry) -> bool:
    """Replacing the `.data` of a compressed sparse tensor succeeds, but leaves its values where they were."""
    tensor = entry.tensor
    is_special = entry.is_wrapper or read(tensor, "is_quantized") or read(tensor, "is_nested")
    has_names = hasattr(torch_module().Tensor, "has_names") and read(tensor, "has_names")()
    return not (is_special or has_names) and str(read(tensor, "layout")) in ("torch.strided", "torch.sparse_coo")


def form_groups(entries: Iterable[Entry], device_of: Callable[[Entry], str]) -> list[Group]:
    """A tensor with no memory is left out."""
    storages = {entry: found for entry in entries if (found := storages_of(entry.tensor))}
    neighbours: dict[Entry, list[Entry]] = {entry: [] for entry in storages}
    first_users: dict[tuple[int, str], Entry] = {}
    for entry, found in storages.items():
        device = device_of(entry)
        linked = [first_users.setdefault((storage._cdata, device), entry) for storage in found]
        if entry.grad in storages and device_of(entry.grad) == device:
            linked.append(entry.grad)
        for other in linked:
            neighbours[entry].append(other)
            neighbours[other].append(entry)

    groups = []
    for start in list(storages):
        if start not in storages:
            continue
        joined, pending = Group(device_of(start)), [start]
        while pending:
            if (entry := pending.pop()) in storages:
                joined.entries.append(entry)
                pending += neighbours[entry]
                for storage in storages.pop(entry):
                    joined.storages.setdefault(storage._cdata, storage)
                    joined.users[storage._cdata] = joined.users.get(storage._cdata, 0) + 1
        groups.append(joined)
    return groups


def allocate(group: Group, device: str) -> dict[int, Any]:
    make = torch_module().UntypedStorage
    return {key: make(storage.nbytes(), device=device) for key, storage in group.storages.items()}


def move(group: Group, targets: Mapping[int, Any]) -> None:
    for key, storage in group.storages.items():
        targets[key].copy_(storage)
    tensors = [entry.tensor for entry in group.entries]
    replacements = [_rebuilt(tensor, targets) for tensor in tensors]
    # One call, in which no Python runs, so that no interrupt can fall between a tensor and its view.
    deque(map(data_setter(), tensors, replacements), maxlen=0)


def _rebuilt(tensor: Any, targets: Mapping[int, Any]) -> Any:
    """The same tensor, in the target storages."""
    torch = torch_module()
    with torch.inference_mode(read(tensor, "is_inference")()):
        parts = [_dense(part, targets[read(part, "untyped_storage")()._cdata]) for part in _parts(tensor)]
        if not read(tensor, "is_sparse"):
            return parts[0]
        sparse = torch.ops.aten._sparse_coo_tensor_unsafe(*parts, read(tensor, "shape"), device=parts[0].device)
        return sparse._coalesced_(read(tensor, "is_coalesced")())


def _dense(tensor: Any, storage: Any) -> Any:
    torch = torch_module()
    copy = torch.empty(0, dtype=read(tensor, "dtype"), device=storage.device)
    copy.set_(storage, read(tensor, "storage_offset")(), read(tensor, "shape"), read(tensor, "stride")())
    torch._C._set_conj(copy, read(tensor, "is_conj")())
    torch._C._set_neg(copy, read(tensor, "is_neg")())
    return copy
