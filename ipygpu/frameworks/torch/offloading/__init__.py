"""Offloading for PyTorch: a `census` finds the tensors, `groups` moves those that `pins` allows, `homes` remembers."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.memory import HOST
from ipygpu.frameworks.base.offloading import NoRoomError, Offloader, Piece, Plan, Reason
from ipygpu.frameworks.torch.memory import TorchMemory
from ipygpu.frameworks.torch.offloading.census import Census, plainly, read, torch_module
from ipygpu.frameworks.torch.offloading.groups import Group, allocate, form_groups, move, storages_of
from ipygpu.frameworks.torch.offloading.guards import Guards, retire_cpu_graphs
from ipygpu.frameworks.torch.offloading.homes import Homes
from ipygpu.frameworks.torch.offloading.pins import Pins, has_cuda_graph
from ipygpu.system import interrupts


class TorchOffloader(Offloader):
    def __init__(self) -> None:
        self._homes = Homes()
        self._guards = Guards(lambda tensor: self._homes.of(tensor) is not None)
        self._may_have_cuda_graph = True
        """Until this command's census has shown that there is none."""

    def plan_offload(self) -> Plan:
        self._may_have_cuda_graph = True
        if not TorchMemory().pools():
            return Plan([], lambda: None)
        if not all(hasattr(torch_module()._C, name) for name in ("_storage_Use_Count", "_has_Standard_Deleter")):
            raise IpygpuError(
                f"PyTorch {torch_module().__version__} can't tell what else uses a tensor's memory, so it is not safe "
                "to move any. Offloading needs PyTorch 2.1 or later."
            )
        with plainly():
            census = Census()
            on_gpus = [entry for entry in census.entries.values() if read(entry.tensor, "is_cuda")]
            groups = form_groups(on_gpus, lambda entry: entry.device)
            pins = Pins(census, groups)
            reasons = {group: pins.reason(group) for group in groups}
            self._may_have_cuda_graph = pins.has_cuda_graph
            pieces = [piece for group in groups for piece in _pieces(group, group.device, reasons[group])]
        return Plan(pieces, partial(self._offload, census, [group for group in groups if not reasons[group]]))

    def _offload(self, census: Census, groups: Sequence[Group]) -> None:
        _synchronize()  # another stream may still be writing
        with plainly():
            self._homes.note_modules(census, groups)
            for group in groups:
                copies = allocate(group, "cpu")
                with interrupts.deferred():
                    self._homes.note(group, copies.values())
                    self._guards.protect(group.entries)
                    move(group, copies)

    def plan_restore(self) -> Plan:
        self._may_have_cuda_graph = True
        with plainly():
            census = Census()
            self._may_have_cuda_graph = has_cuda_graph(census)
            homes = self._homes.returning(census)
            groups = form_groups(homes, homes.__getitem__)
            pieces = [piece for group in groups for piece in _pieces(group, HOST)]
            return Plan(pieces, partial(self._restore, groups), sum(map(_still_in_ram, groups)))

    def _restore(self, groups: Sequence[Group]) -> None:
        with plainly():
            targets = _allocate_all(groups)
            for group in groups:
                with interrupts.deferred():
                    for entry in group.entries:
                        if entry.has_unknown_holder:  # DLPack holds the tensor, and points to its memory in RAM
                            weakref.finalize(entry.tensor, id, storages_of(entry.tensor))
                    retire_cpu_graphs(group.entries)
                    move(group, targets[group])
                    self._homes.forget(group)
        _synchronize()
        self._homes.clear()

    def offloaded(self) -> Mapping[str, int]:
        if not self._homes:
            return {}
        with plainly():
            return self._homes.offloaded()

    def give_back(self) -> None:
        memory = TorchMemory()
        # cuBLAS's workspace holds on to the whole segment that it is in. A CUDA graph may point to it.
        if (
            memory.pools()
            and not self._may_have_cuda_graph
            and hasattr(torch_module()._C, "_cuda_clearCublasWorkspaces")
        ):
            _synchronize()
            torch_module()._C._cuda_clearCublasWorkspaces()
        memory.empty_cache()

    def close(self) -> None:
        self._guards.remove()
        self._homes.clear()


def _pieces(group: Group, where: str, reason: Reason | None = None) -> Iterator[Piece]:
    for storage in group.storages.values():
        yield Piece(group.device, storage.nbytes(), (where, storage.data_ptr()), reason)


def _synchronize() -> None:
    for pool in TorchMemory().pools():
        torch_module().cuda.synchronize(pool.device)


def _still_in_ram(group: Group) -> int:
    is_exported = any(entry.has_unknown_holder for entry in group.entries)
    count = torch_module()._C._storage_Use_Count
    shared = [key for key, users in group.users.items() if is_exported or count(key) > 1 + users]
    return sum(group.storages[key].nbytes() for key in shared)


def _allocate_all(groups: Sequence[Group]) -> dict[Group, dict[int, Any]]:
    """Before anything moves, so that a full GPU never leaves a model half on it. The largest first pack best."""
    targets = {}
    for group in sorted(groups, key=lambda group: -sum(storage.nbytes() for storage in group.storages.values())):
        try:
            targets[group] = allocate(group, group.device)
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            targets.clear()
            raise NoRoomError(group.device) from None
    return targets
