"""Remembers which GPU each offloaded tensor came from, and works out what else has to return with it."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ipygpu.frameworks.torch.offloading.census import Census, Entry, read, torch_module
from ipygpu.frameworks.torch.offloading.groups import Group, can_move, storages_of
from ipygpu.system.introspection import attributes, is_a

_REGISTRIES = ("_parameters", "_buffers")
_COUNTERS = ("step", "mu_product")
"""Optimizers keep these on the CPU."""


class _Copy(NamedTuple):
    """A storage in RAM."""

    reference: Any
    device: str
    size: int


class Homes:
    """All its references are weak, so deleting a tensor frees its RAM."""

    def __init__(self) -> None:
        self._tensors: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._copies: dict[int, _Copy] = {}
        self._slots: list[tuple[weakref.ref[Any], str, str]] = []
        """A module, the name of a parameter or buffer in it, and a GPU. `half()` puts new tensors under the names."""

    def __bool__(self) -> bool:
        return bool(self._tensors or self._copies)

    def note_modules(self, census: Census, groups: Iterable[Group]) -> None:
        devices = {id(entry.tensor): group.device for group in groups for entry in group.entries}
        for module in census.instances(torch_module().nn.Module):
            for name, tensor in _registered(module).items():
                if device := devices.get(id(tensor)):
                    self._slots.append((weakref.ref(module), name, device))

    def note(self, group: Group, copies: Iterable[Any]) -> None:
        weak_storage = sys.modules["torch.multiprocessing.reductions"].StorageWeakRef
        for copy in copies:
            self._copies[copy._cdata] = _Copy(weak_storage(copy), group.device, copy.nbytes())
        for entry in group.entries:
            self._tensors[id(entry.tensor)] = weakref.ref(entry.tensor), group.device

    def forget(self, group: Group) -> None:
        for key in group.storages:
            self._copies.pop(key, None)
        for entry in group.entries:
            self._tensors.pop(id(entry.tensor), None)

    def clear(self) -> None:
        for record in (self._tensors, self._copies, self._slots):
            record.clear()

    def of(self, tensor: object) -> str | None:
        """The GPU that this very tensor came from, if it is still in RAM."""
        reference, device = self._tensors.get(id(tensor), (None, None))
        return device if reference is not None and reference() is tensor and read(tensor, "is_cpu") else None

    def offloaded(self) -> Mapping[str, int]:
        sizes: Counter[str] = Counter()
        for copy in self._copies.values():
            if not copy.reference.expired():
                sizes[copy.device] += copy.size
        if sizes:
            return sizes
        # The tensors may have been given new memory, as by `half()`, or have been replaced in their modules.
        tensors = [(reference(), device) for reference, device in self._tensors.values()]
        in_ram = {
            storage._cdata: (storage.nbytes(), device)
            for tensor, device in (*tensors, *self._in_slots())
            if tensor is not None and read(tensor, "is_cpu")
            for storage in storages_of(tensor)
        }
        for size, device in in_ram.values():
            sizes[device] += size
        return sizes

    def returning(self, census: Census) -> dict[Entry, str]:
        """Each tensor that has to return, with its GPU."""
        in_ram = {
            key: entry for key, entry in census.entries.items() if read(entry.tensor, "is_cpu") and can_move(entry)
        }
        homes = {entry: device for entry in in_ram.values() if (device := self.of(entry.tensor))}
        for tensor, device in self._in_slots():
            if entry := in_ram.get(id(tensor)):
                homes.setdefault(entry, device)
        homes |= self._new_views(census, [entry for entry in in_ram.values() if entry not in homes], homes)
        # Training on the CPU makes gradients and optimizer state there.
        for entry, device in list(homes.items()):
            if entry.grad and id(entry.grad.tensor) in in_ram:
                homes.setdefault(entry.grad, device)
        for parameter, tensor in _optimizer_state(census):
            owner, entry = in_ram.get(id(parameter)), in_ram.get(id(tensor))
            if entry and owner in homes:
                homes.setdefault(entry, homes[owner])
        return homes

    def _in_slots(self) -> Iterator[tuple[object, str]]:
        for reference, name, device in self._slots:
            own = attributes(reference())
            for registry in _REGISTRIES:
                if is_a(own.get(registry), dict) and (tensor := dict.get(own[registry], name)) is not None:
                    yield tensor, device

    def _new_views(self, census: Census, others: Iterable[Entry], homes: Mapping[Entry, str]) -> dict[Entry, str]:
        """Those that were made in RAM, but for the ones that are the memory of another library's array."""
        views, behind_arrays = {}, set()
        for entry in others:
            storages = storages_of(entry.tensor)
            devices = [self._copies[storage._cdata].device for storage in storages if storage._cdata in self._copies]
            if entry.base and entry.base in homes:
                devices.append(homes[entry.base])
            if devices and not entry.has_unknown_holder:
                views[entry] = devices[0]
                if not entry.holders and any(map(_may_be_numpys, storages)):
                    behind_arrays.add(id(entry.tensor))
        # `numpy()` makes a tensor for the array to hold, and the collector can't see into an array.
        for _, found in census.referrers(set(behind_arrays)):
            behind_arrays -= found
        return {entry: device for entry, device in views.items() if id(entry.tensor) not in behind_arrays}


def _registered(module: object) -> dict[str, object]:
    registries = (attributes(module).get(name) for name in _REGISTRIES)
    return {name: tensor for registry in registries if isinstance(registry, dict) for name, tensor in registry.items()}


def _may_be_numpys(storage: Any) -> bool:
    return not hasattr(storage, "resizable") or not storage.resizable()


def _optimizer_state(census: Census) -> Iterator[tuple[object, object]]:
    """Each parameter, with each part of its state that belongs on the same device."""
    for optimizer in census.instances(torch_module().optim.Optimizer):
        with suppress(AttributeError, KeyError, TypeError):  # a wrapper, or one with a layout of its own
            own = attributes(optimizer)
            for options in own["param_groups"]:
                has_gpu_counters = options.get("capturable") or options.get("fused")
                for parameter in options["params"]:
                    for name, value in own["state"].get(parameter, {}).items():
                        if has_gpu_counters or name not in _COUNTERS:
                            yield from ((parameter, part) for part in (value if type(value) is list else [value]))
