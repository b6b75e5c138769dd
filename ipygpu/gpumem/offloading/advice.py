"""The findings of an offload: what had to stay on a GPU, why, and what would release it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu import frameworks
from ipygpu.display.words import size
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.memory import MIB, Pool
from ipygpu.frameworks.base.offloading import Reason
from ipygpu.gpumem import allocators
from ipygpu.gpumem.offloading.names import Holding
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.wording import first_few

UNNAMED = "unnamed tensors"
_AGAIN = "and offload again."
_REASONS: dict[Reason, tuple[str, str]] = {
    "cuda-graph": (
        "a CUDA graph may point to any tensor, and would write to the old address when it is replayed",
        "Delete the graphs, or call torch.compiler.reset() if they come from mode='reduce-overhead', "
        f"{_AGAIN} Capture them anew after restoring.",
    ),
    "distributed": (
        "DDP or FSDP points to that memory",
        f"For DDP, keep the model inside it (its .module), delete the wrapper, {_AGAIN} "
        "For FSDP, save a checkpoint and delete the model.",
    ),
    "shared": (
        "that memory is shared with another library or process, by DLPack, __cuda_array_interface__ or CUDA IPC",
        f"Replace the tensors with their .clone(), delete the other side's arrays, {_AGAIN}",
    ),
    "memory-pool": (
        "it is in a MemPool, to which it could not be returned",
        f"If they need not be in that pool, replace the tensors with their .clone(), {_AGAIN}",
    ),
    "hook": (
        "moving a parameter would drop the hooks on its gradient accumulator",
        f"Delete what keeps the accumulators, such as a distributed optimizer, {_AGAIN}",
    ),
    "unsupported": (
        "quantised, nested, named and compressed sparse tensors, and subclasses that dispatch, can't move in place",
        "Replace them with their .cpu() yourself, and move them back when you restore.",
    ),
    "hidden": (
        "a DLPack export, a storage object or some C++ code may point to that memory",
        f"Delete the arrays, storages, graphs, traces or complex views that were made from these tensors, {_AGAIN}",
    ),
}


def list_findings(left: Sequence[Holding], state: MemoryState) -> Iterator[Finding]:
    for reason in dict.fromkeys(holding.reason for holding in left):
        if reason:
            yield _left_in_place(reason, [holding for holding in left if holding.reason == reason])
    for pool in state.pools:
        if not allocators.memory_of(pool.framework).returns_memory:
            yield _pool_kept(pool)


def _left_in_place(reason: Reason, holdings: Sequence[Holding]) -> Finding:
    why, fix = _REASONS[reason]
    total = sum(holding.bytes for holding in holdings)
    names = first_few([f"{holding.name or UNNAMED} ({size(holding.bytes)})" for holding in holdings], 8)
    title = f"{size(total)} stays on the GPU, because {why}."
    return Finding(
        f"left-{reason}", "warning" if total >= MIB else "info", title, (Evidence("held by", names),), Fix(fix)
    )


def _pool_kept(pool: Pool) -> Finding:
    name = frameworks.title(pool.framework)
    title = f"{name} keeps its memory on {pool.device}, because its allocator never gives any back to the driver."
    evidence = [Evidence("in use", size(pool.in_use))]
    if pool.reserved is not None:
        evidence.insert(0, Evidence("its pool", size(pool.reserved)))
    evidence.append(Evidence("effect", f"moving or deleting its tensors would leave the room to {name} alone"))
    fix = Fix("Only a restart frees that pool. Save your work first, because a restart loses what is offloaded too.")
    return Finding("pool-kept", "warning", title, tuple(evidence), fix, pool.framework)
