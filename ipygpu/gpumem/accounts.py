"""One account for each GPU, whose parts add up to its memory. Pure: the readings are passed in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from ipygpu.frameworks.base.memory import HOST, Pool
from ipygpu.gpumem.frameworks import FRAMEWORKS
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.nvidia.readings import Reading
from ipygpu.system.processes import Identity

PartKind = Literal["tensors", "unnamed", "reserved", "overhead", "process", "unattributed", "free"]
OWN: tuple[PartKind, ...] = ("tensors", "unnamed", "reserved", "overhead")


@dataclass(frozen=True)
class Part:
    kind: PartKind
    name: str
    bytes: int | None
    framework: str | None = None
    pid: int | None = None


@dataclass(frozen=True)
class Account:
    device: str | None
    index: str | None
    uuid: str | None
    name: str | None
    memory_used: int | None
    memory_total: int | None
    error: str | None
    parts: tuple[Part, ...]

    @property
    def title(self) -> str:
        return str(self.device) if self.index is None else f"GPU {self.index}"

    @property
    def is_ours(self) -> bool:
        return any(part.kind in OWN for part in self.parts)

    def bytes_of(self, *kinds: PartKind) -> int:
        return sum(part.bytes or 0 for part in self.parts if part.kind in kinds)

    def unused_by(self, pool: Pool) -> tuple[int, bool]:
        """What a pool has reserved and is not using, and whether that is exact and not an upper bound."""
        if pool.reserved is not None:
            return pool.reserved - pool.in_use, True
        own = [part.bytes for part in self.parts if part.kind == "reserved" and part.framework == pool.framework]
        return own[0] if own and own[0] is not None else self.bytes_of("unattributed"), False

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"parts": [asdict(part) for part in self.parts]}


def draw_up(
    reading: Reading, uuids: Mapping[str, str], pools: Sequence[Pool], named: Mapping[str, int], pid: int
) -> tuple[Account, ...]:
    """`uuids` joins CUDA's devices to NVML's, and `named` is what the census found on each."""
    in_use = sorted({*(pool.device for pool in pools), *named} - {HOST})
    devices = {gpu.uuid: device for gpu in reading.gpus for device, it in uuids.items() if gpu.uuid.endswith(it)}
    if len(reading.gpus) == 1 and not uuids and "cuda:0" in in_use:
        devices = {reading.gpus[0].uuid: "cuda:0"}
    pairs = [(gpu, devices.get(gpu.uuid)) for gpu in reading.gpus]
    accounts = []
    for gpu, device in [*pairs, *((None, device) for device in in_use if device not in devices.values())]:
        here = [pool for pool in pools if pool.device == device]
        parts = list(_allocators(here, named.get(device or "", 0)))
        if gpu is None:
            accounts.append(Account(device, None, None, None, None, None, None, tuple(parts)))
        else:
            parts = _with_processes(parts, gpu, reading.identities, pid)
            figures = gpu.memory_used, gpu.memory_total, gpu.error
            accounts.append(Account(device, gpu.index, gpu.uuid, gpu.name, *figures, _balanced(parts, gpu)))
    return tuple(accounts)


def _allocators(pools: Sequence[Pool], named: int) -> Iterator[Part]:
    in_use = sum(pool.in_use for pool in pools) if pools else named
    if pools or named:
        yield Part("tensors", "live tensors", min(named, in_use))
    if in_use > named:
        yield Part("unnamed", "in use, under no name (workspaces, library caches)", in_use - named)
    for pool in pools:
        unused = None if pool.reserved is None else max(0, pool.reserved - pool.in_use)
        yield Part("reserved", f"reserved by {FRAMEWORKS[pool.framework].TITLE}, not in use", unused, pool.framework)


def _with_processes(own: list[Part], gpu: Gpu, identities: Mapping[int, Identity | None], pid: int) -> list[Part]:
    ours = [client for client in gpu.clients if client.pid == pid]
    others = [client for client in gpu.clients if client.pid != pid]
    if own and not ours:
        # In a container the driver may give the host's PIDs. This kernel is then one of those that mean nothing here.
        ours = [client for client in others if not (client.graphics_only or identities.get(client.pid))]
        others = [client for client in others if client not in ours]
    parts = list(own)
    if own or ours:
        whole = ours[0].memory_used if len(ours) == 1 else None
        rest = None if whole is None else max(0, whole - sum(part.bytes or 0 for part in own))
        silent = next((part for part in own if part.bytes is None), None)
        if silent and rest is not None:
            parts[parts.index(silent)] = replace(silent, name=f"{silent.name}, and the CUDA context", bytes=rest)
        else:
            parts.append(Part("overhead", "this kernel's CUDA context and overhead", rest))
    for client in sorted(others, key=lambda it: -(it.memory_used or 0)):
        name = _process_name(client, identities.get(client.pid), pid)
        parts.append(Part("process", name, client.memory_used, pid=client.pid))
    return parts


def _process_name(client: Client, identity: Identity | None, pid: int) -> str:
    if identity is None:
        return f"{'desktop' if client.graphics_only else 'process'} {client.pid}"
    if pid in identity.lineage:
        return f"{identity.name} ({client.pid}, started by this kernel)"
    return f"{identity.notebook or identity.name} ({', '.join(filter(None, [identity.user, str(client.pid)]))})"


def _balanced(parts: Sequence[Part], gpu: Gpu) -> tuple[Part, ...]:
    """The readings are not of one moment, and Windows can swap memory out, so no part may exceed what is left."""
    if gpu.memory_used is None or gpu.memory_total is None:
        return tuple(parts)
    left, balanced = gpu.memory_used, []
    for part in parts:
        balanced.append(part if part.bytes is None else replace(part, bytes=min(part.bytes, left)))
        left -= balanced[-1].bytes or 0
    if left:
        has_unknowns = any(part.bytes is None for part in parts)
        balanced.append(Part("unattributed", "the unknown parts together" if has_unknowns else "unattributed", left))
    return (*balanced, Part("free", "free", gpu.memory_total - gpu.memory_used))
