"""One moment's readings, and who holds each GPU's memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.system.processes import Identity

SCHEMA = 1
Status = Literal["ok", "starting", "no-gpu", "error", "asleep", "stalled"]
_ORDER = ("notebook", "process", "desktop", "unattributed")


@dataclass(frozen=True)
class HostReading:
    memory_used: int | None = None
    memory_total: int | None = None
    cpu_percent: float | None = None
    cpus: float | None = None
    is_limited: bool = False
    """Whether a total is a cgroup's limit, and not the machine's."""


@dataclass(frozen=True)
class Sample:
    time: float
    status: Status
    reason: str | None = None
    simulated: bool = False
    host: HostReading = HostReading()
    gpus: tuple[Gpu, ...] = ()
    identities: Mapping[int, Identity | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Owner:
    """A kernel, which the memory of its children is counted with."""

    name: str
    notebook: str | None = None
    kernel_id: str | None = None
    state: str | None = None
    since: float | None = None


def to_dict(sample: Sample, owners: Mapping[int, Owner]) -> dict[str, Any]:
    """`owners` is by each kernel's PID."""
    return {
        "schema": SCHEMA,
        "time": sample.time,
        "status": sample.status,
        "reason": sample.reason,
        "simulated": sample.simulated,
        "host": asdict(sample.host),
        "devices": [_device(gpu, sample.identities, owners) for gpu in sample.gpus],
    }


def _device(gpu: Gpu, identities: Mapping[int, Identity | None], owners: Mapping[int, Owner]) -> dict[str, Any]:
    processes = []
    holders: dict[object, dict[str, Any]] = {}
    for client in gpu.clients:
        identity = identities.get(client.pid)
        owner = next((owners[pid] for pid in identity.lineage if pid in owners), None) if identity else None
        processes.append({"pid": client.pid, "memory_used": client.memory_used, "notebook": owner and owner.notebook})
        key, kind, name = _group(client, identity, owner)
        holder = holders.setdefault(key, _holder(kind, owner or Owner(name)))
        holder["pids"].append(client.pid)
        if client.memory_used is not None:
            holder["memory_used"] = (holder["memory_used"] or 0) + client.memory_used
    rest = (gpu.memory_used or 0) - sum(holder["memory_used"] or 0 for holder in holders.values())
    if rest >= 2**20:
        name = "host and unattributed" if gpu.memory_is_shared else "unattributed"
        holders[None] = _holder("unattributed", Owner(name)) | {"memory_used": rest}
    ranked = sorted(holders.values(), key=lambda it: (_ORDER.index(it["kind"]), -(it["memory_used"] or 0)))
    readings = {name: value for name, value in vars(gpu).items() if name != "clients"}
    return readings | {"throttled_by": list(gpu.throttled_by), "processes": processes, "holders": ranked}


def _holder(kind: str, owner: Owner) -> dict[str, Any]:
    return {"kind": kind, **vars(owner), "memory_used": None, "pids": []}


def _group(client: Client, identity: Identity | None, owner: Owner | None) -> tuple[object, str, str]:
    if owner:
        return owner, "notebook", owner.name
    if client.graphics_only:
        return "desktop", "desktop", "desktop"
    if identity is None:
        return client.pid, "process", f"process {client.pid}"
    if client.pid < 0:  # simulated
        return client.pid, "process", identity.name
    if identity.notebook:  # a kernel of another server
        return client.pid, "process", f"{identity.notebook} ({client.pid})"
    return client.pid, "process", f"{identity.name} ({', '.join(filter(None, [identity.user, str(client.pid)]))})"
