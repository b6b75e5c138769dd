"""One account for each GPU, whose parts add up to its memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ipygpu import frameworks
from ipygpu.frameworks.base.memory import HOST, Pool
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.nvidia.readings import Reading
from ipygpu.system.processes import Identity, display_name, is_job

PartKind = Literal["tensors", "unnamed", "reserved", "overhead", "process", "unattributed", "free"]
KERNEL_PARTS: tuple[PartKind, ...] = ("tensors", "unnamed", "reserved", "overhead")
"""The parts that belong to this process."""


@dataclass(frozen=True)
class Part:
    kind: PartKind
    name: str
    bytes: int | None
    framework: str | None = None
    pid: int | None = None
    is_job: bool = False
    """For a process: whether the user may be told to shut it down."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "is_job"}


@dataclass(frozen=True)
class Account:
    device: str | None
    index: str | None = None
    uuid: str | None = None
    name: str | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    error: str | None = None
    parts: tuple[Part, ...] = ()

    @property
    def title(self) -> str:
        return str(self.device) if self.index is None else f"GPU {self.index}"

    @property
    def is_ours(self) -> bool:
        return any(part.kind in KERNEL_PARTS for part in self.parts)

    @property
    def kernel_total_is_exact(self) -> bool:
        return all(part.bytes is not None for part in self.parts if part.kind in KERNEL_PARTS)

    def bytes_of(self, *kinds: PartKind) -> int:
        return sum(part.bytes or 0 for part in self.parts if part.kind in kinds)

    def unused_by(self, pool: Pool) -> tuple[int, bool]:
        """What a pool has reserved and is not using, and whether that is exact and not an upper bound."""
        if pool.reserved is not None:
            return pool.reserved - pool.in_use, True
        for part in self.parts:
            if part.kind == "reserved" and part.framework == pool.framework and part.bytes is not None:
                return part.bytes, False
        return self.bytes_of("unattributed"), False

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"parts": [part.to_dict() for part in self.parts]}


def build_accounts(
    reading: Reading,
    uuids: Mapping[str, str],
    pools: Sequence[Pool],
    tensor_bytes: Mapping[str, int],
    pid: int,
    *,
    contexts: Collection[str] = (),
) -> tuple[Account, ...]:
    """`uuids` joins CUDA's devices to NVML's, and `tensor_bytes` is what the tensor scan found on each device.

    `contexts` are the devices on which this process has a CUDA context.
    """
    in_use = sorted({*(pool.device for pool in pools), *tensor_bytes} - {HOST})
    allocator_parts: dict[str | None, list[Part]] = {}
    for used in in_use:
        on_device = [pool for pool in pools if pool.device == used]
        allocator_parts[used] = list(_allocator_parts(on_device, tensor_bytes.get(used, 0)))

    devices = _devices_by_uuid(reading.gpus, uuids, in_use)
    accounts = []
    for gpu in reading.gpus:
        device = devices.get(gpu.uuid)
        own_parts = allocator_parts.get(device, [])
        ours = [client for client in gpu.clients if client.pid == pid]
        if not ours and (own_parts or device in contexts):
            ours = _under_another_pid(gpu, reading.identities, sum(part.bytes or 0 for part in own_parts))
        parts = _balanced(_with_processes(own_parts, ours, gpu, reading.identities, pid), gpu)
        accounts.append(
            Account(device, gpu.index, gpu.uuid, gpu.name, gpu.memory_used, gpu.memory_total, gpu.error, parts)
        )
    unlisted = [device for device in in_use if device not in devices.values()]
    return *accounts, *(Account(device, parts=tuple(allocator_parts[device])) for device in unlisted)


def _devices_by_uuid(gpus: Sequence[Gpu], uuids: Mapping[str, str], in_use: Sequence[str]) -> dict[str, str]:
    if len(gpus) == 1 and not uuids and "cuda:0" in in_use:
        return {gpus[0].uuid: "cuda:0"}
    return {gpu.uuid: device for gpu in gpus for device, uuid in uuids.items() if gpu.uuid.endswith(uuid)}


def _allocator_parts(pools: Sequence[Pool], tensor_bytes: int) -> Iterator[Part]:
    in_use = sum(pool.in_use for pool in pools) if pools else tensor_bytes
    if pools or tensor_bytes:
        yield Part("tensors", "live tensors", min(tensor_bytes, in_use))
    if in_use > tensor_bytes:
        yield Part("unnamed", "in use, under no name (workspaces, caches, rounding)", in_use - tensor_bytes)
    for pool in pools:
        unused = None if pool.reserved is None else max(0, pool.reserved - pool.in_use)
        yield Part("reserved", f"reserved by {frameworks.title(pool.framework)}, not in use", unused, pool.framework)


def _under_another_pid(gpu: Gpu, identities: Mapping[int, Identity | None], at_least: int) -> list[Client]:
    """The clients that may be this kernel, in a container to which the driver gives the host's PIDs.

    Its PID then means nothing here, and it holds at least what its allocators have reserved.
    """
    unknown = [client for client in gpu.clients if not (client.graphics_only or identities.get(client.pid))]
    large_enough = [client for client in unknown if client.memory_used is None or client.memory_used >= at_least]
    return large_enough or unknown  # another thread may have allocated since the driver's reading


def _with_processes(
    allocator_parts: list[Part], ours: list[Client], gpu: Gpu, identities: Mapping[int, Identity | None], pid: int
) -> list[Part]:
    parts = []
    if allocator_parts or ours:
        parts = _with_overhead(allocator_parts, ours[0].memory_used if len(ours) == 1 else None)
    others = [client for client in gpu.clients if client not in ours]
    for client in sorted(others, key=lambda client: client.memory_used or 0, reverse=True):
        identity = identities.get(client.pid)
        name, may_draw = _process_name(client, identity, pid), client.draws or client.memory_used is None
        computes = not client.graphics_only and is_job(identity, may_draw=may_draw)
        parts.append(Part("process", name, client.memory_used, pid=client.pid, is_job=computes))
    return parts


def _with_overhead(allocator_parts: list[Part], kernel_total: int | None) -> list[Part]:
    """The rest of what the driver counts for this kernel is its context, and any reserve whose size is not reported."""
    rest = None
    if kernel_total is not None:
        rest = max(0, kernel_total - sum(part.bytes or 0 for part in allocator_parts))
    unsized = next((part for part in allocator_parts if part.bytes is None), None)
    if unsized is None or rest is None:
        return [*allocator_parts, Part("overhead", "this kernel's CUDA context and overhead", rest)]
    sized = replace(unsized, name=f"{unsized.name}, and the CUDA context", bytes=rest)
    return [sized if part is unsized else part for part in allocator_parts]


def _process_name(client: Client, identity: Identity | None, pid: int) -> str:
    if identity and pid in identity.lineage:  # its notebook is this one, so that name would say nothing
        return f"{identity.name} ({client.pid}, started by this kernel)"
    return display_name(client.pid, identity, graphics_only=client.graphics_only)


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
