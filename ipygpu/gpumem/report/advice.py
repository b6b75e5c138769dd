"""The report's findings: what is worth doing about the state of the memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu import frameworks
from ipygpu.display.words import listing, size
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.memory import GIB, HOST, MIB, Pool, Setting
from ipygpu.gpumem import allocators
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.tensors.tensor_scan import Holder
from ipygpu.gpumem.wording import FREE_COMMAND, names_with_sizes, set_variable, significant

_HIDDEN_KINDS = {"output": "cached outputs", "traceback": "tracebacks"}


def list_findings(state: MemoryState) -> Iterator[Finding]:
    hidden = [holder for holder in state.scan.holders if holder.kind != "variable"]
    if sum(holder.bytes for holder in hidden) >= MIB:
        yield _hidden_holders(hidden)
    for account in state.accounts:
        for pool in state.pools_on(account.device):
            unused, _ = account.unused_by(pool)
            if unused >= max(GIB, (account.memory_total or 0) // 4):
                yield _unused_reserve(account, pool, state.preallocating.get(pool.framework))
    for framework, setting in state.preallocating.items():
        if state.accounts and not setting.is_late:
            yield _preallocation_ahead(framework, setting)


def _hidden_holders(holders: Sequence[Holder]) -> Finding:
    notable = significant(holders)
    evidence = []
    for device in dict.fromkeys(holder.device for holder in notable):
        on_device = [holder for holder in notable if holder.device == device]
        evidence.append(Evidence("in RAM" if device == HOST else f"on {device}", names_with_sizes(on_device)))
    total = size(sum(holder.bytes for holder in holders))
    kinds = listing(_HIDDEN_KINDS[holder.kind] for holder in notable)
    title = f"{total} is held only by {kinds}, so deleting variables will not release it."
    fix = Fix("Release it with this command, which deletes none of your variables:", (FREE_COMMAND,))
    return Finding("hidden-holders", "warning", title, tuple(evidence), fix)


def _unused_reserve(account: Account, pool: Pool, preallocation: Setting | None) -> Finding:
    name = frameworks.title(pool.framework)
    unused, is_exact = account.unused_by(pool)
    in_use = size(pool.in_use)
    if pool.peak is not None:
        in_use += f", and {size(pool.peak)} at its peak"
    not_in_use = size(unused) if is_exact else f"up to {size(unused)}"
    evidence = [Evidence("in use", in_use), Evidence("not in use", not_in_use)]
    if preallocation:
        title = f"{name} reserved most of {account.title} when it started, as it does for a model of any size."
        fix = set_variable(pool.framework, preallocation)
        return Finding("preallocation", "info", title, tuple(evidence), fix, pool.framework)

    title = f"{name} keeps memory on {account.title} that it has finished with, so that it can use it again."
    harmless = "This matters only if another process needs the memory."
    if not allocators.memory_of(pool.framework).returns_memory:
        fix = Fix(f"{harmless} To give it back, restart the kernel.")
    elif pool.private > unused // 2:
        evidence.append(Evidence("private pools", f"{size(pool.private)}, for CUDA graphs or pools of your own"))
        fix = Fix(f"{harmless} To give it back, delete those graphs or pools, and then run:", (FREE_COMMAND,))
    elif pool.stranded > unused // 2:
        evidence.append(Evidence("stranded", f"{size(pool.stranded)} is in blocks that also hold live tensors"))
        advice = "A block can be given back only when it is empty, so move the tensors out and back in:"
        fix = Fix(f"{harmless} {advice}", ("%gpumem --offload", "%gpumem --restore"))
    else:
        amount = "it" if pool.stranded < unused // 10 else f"{size(unused - pool.stranded)} of it"
        fix = Fix(f"{harmless} To give {amount} back, run:", (FREE_COMMAND,))
    return Finding("reserve-unused", "info", title, tuple(evidence), fix, pool.framework)


def _preallocation_ahead(framework: str, setting: Setting) -> Finding:
    title = f"{frameworks.title(framework)} will reserve most of the GPU's memory as soon as it starts to work."
    effect = Evidence("effect", "other notebooks and frameworks can't use that memory, however small the model is")
    return Finding("preallocation-ahead", "info", title, (effect,), set_variable(framework, setting), framework)
