"""Tells the causes of running out of memory apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ipygpu import frameworks
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.base.memory import GIB, HOST, Failure, Setting
from ipygpu.gpumem import allocators
from ipygpu.gpumem.accounts import KERNEL_PARTS, Part
from ipygpu.gpumem.oom import leaks, leftovers
from ipygpu.gpumem.oom.evidence import list_evidence
from ipygpu.gpumem.oom.incident import Cause, Incident, is_full, precise_size
from ipygpu.gpumem.oom.too_large import USE_LESS, too_large
from ipygpu.gpumem.peak.model import Peak
from ipygpu.gpumem.tensors.roots import EARLIER_TRACEBACK
from ipygpu.gpumem.wording import FREE_COMMAND, first_few, set_variable, significant

_CONTEXT_SIZE = GIB
"""The most that a CUDA context and its libraries are taken to need."""

Rule = Callable[[Incident], Iterator[Cause]]
"""It gives the memory that something keeps from the failed request."""


def find_cause(incident: Incident, peak: Peak | None = None) -> Finding | None:
    """None for a disguised error on a GPU that is not full."""
    failure = incident.failure
    # One array that is too large fails to be copied, and leaves the GPU as empty as it was.
    is_failed_copy = incident.pool is not None and not failure.is_outside_pool
    if failure.disguise and not (is_failed_copy or is_full(failure.free, failure.total)):
        return None
    cause = _host_cause(incident) if failure.device == HOST else _gpu_cause(incident, peak)
    evidence = list_evidence(incident, cause, peak)
    return Finding(cause.code, "error", cause.title, evidence, cause.fix, failure.framework)


def _host_cause(incident: Incident) -> Cause:
    for cause in _hidden_holders(incident):
        if cause.gain >= (incident.failure.asked or GIB):
            return cause
    fix = Fix("Check the shapes in the failing line, or work on less data at a time.")
    return Cause("host-memory-exhausted", f"{incident.raiser} ran out of the host's RAM, not of GPU memory.", fix)


def _gpu_cause(incident: Incident, peak: Peak | None) -> Cause:
    failure = incident.failure
    asked, free, total = failure.asked or 0, failure.free or 0, failure.total
    if total and asked > total:
        title = f"One request, for {precise_size(asked)}, is larger than the whole GPU."
        fix = Fix("Check the shapes in the failing line for a broadcast or a batch that is larger than you meant.")
        return Cause("gpu-too-small", title, fix)

    # What keeps growing would fill any memory that the other cures gave it.
    growing = _found(incident, leaks.RULES)
    held = _found(incident, _HELD_RULES)
    scattered = _found(incident, [_fragmentation])
    if limit := _allocator_limit(incident):
        # The allocator's limit refused a request that the GPU has room for, so only its own memory is in the way.
        inside = [] if failure.is_outside_pool else [*held, *(scattered if _fits_limit(failure) else ())]
        return next(iter([*growing, *(cause for cause in inside if cause.gain >= asked)]), limit)
    if failure.is_outside_pool and total and free > max(asked, total / 2):
        title = "CUDA refused a request, though most of this GPU is free."
        fix = Fix("Check whether the failing line asks for pinned RAM, for another GPU, or for one very large array.")
        return Cause("out-of-memory", title, fix)
    causes = [*growing, *held, *_found(incident, [_other_processes, _unused_reserves]), *scattered]
    if causes and sum(cause.gain for cause in causes) >= asked - free:
        largest = max(causes, key=lambda cause: cause.gain)
        return growing[0] if growing and (largest in scattered or largest.code == "graph-not-needed") else largest
    if total is None or (failure.in_use is None and not incident.account.is_ours):
        title = f"{incident.raiser} ran out of GPU memory. There are too few figures to say what filled it."
        return Cause("out-of-memory", title, USE_LESS)
    return too_large(incident, peak)


def _found(incident: Incident, rules: Sequence[Rule]) -> list[Cause]:
    """From the largest."""
    causes = (cause for rule in rules for cause in rule(incident) if cause.gain >= incident.least_gain)
    return sorted(causes, key=lambda cause: -cause.gain)


def _fits_limit(failure: Failure) -> bool:
    return (failure.in_use or 0) + (failure.asked or 0) <= (failure.limit or 0)


def _allocator_limit(incident: Incident) -> Cause | None:
    failure = incident.failure
    if not (failure.limit and failure.total and failure.asked):
        return None
    memory = allocators.memory_of(failure.framework)
    held = failure.reserved or failure.in_use or 0
    needed = (failure.in_use or 0) + failure.asked
    gpu_has_room = needed <= min(0.95 * failure.total, held + (failure.free or 0))
    reserve_passes_limit = memory.limit_counts_reserve and held + failure.asked > failure.limit
    if not gpu_has_room or (_fits_limit(failure) and not reserve_passes_limit):
        return None
    remedy = memory.higher_limit()
    if isinstance(remedy, Setting) and failure.framework:
        fix = set_variable(failure.framework, remedy)
    else:
        fix = Fix(str(remedy))
    title = f"{incident.raiser} is limited to {precise_size(failure.limit)} of this GPU, which has room for more."
    return Cause("allocator-limit", title, fix)


def _other_processes(incident: Incident) -> Iterator[Cause]:
    held = incident.account.bytes_of("process") or _held_by_unlisted_processes(incident)
    if held <= 0:
        return
    processes = [part for part in incident.account.parts if part.kind == "process"]
    if processes:
        largest = processes[0]
        title = f"Other processes hold {precise_size(held)} of this GPU."
        if largest.bytes is not None and largest.bytes >= held / 2:
            title = f"Another process holds {precise_size(largest.bytes)} of this GPU: {largest.name}."
    else:
        title = f"Other processes hold about {precise_size(held)} of this GPU."
    advice = _what_to_shut_down(processes, held)
    if incident.pool and not allocators.memory_of(incident.pool.framework).returns_memory:
        advice += f" Then restart this kernel, because {incident.raiser} decides only at its start how much to take."
    yield Cause("other-process", title, Fix(advice), held)


def _what_to_shut_down(processes: list[Part], held: int) -> str:
    """It names only jobs: shutting down a part of the desktop would cost the user their session."""
    jobs = [part for part in processes if part.is_job]
    if jobs and jobs[0].bytes is None:
        return (
            "The driver does not say how much each one holds. Shut down any of these that is yours and idle: "
            f"{first_few([job.name for job in jobs])}. Games and browsers take GPU memory too."
        )
    if jobs and (jobs[0].bytes or 0) >= held / 10:
        return f"Shut down {jobs[0].name} if it is yours, or use another GPU."
    if processes:
        return "Close any notebook, game or browser that you are not using, or use another GPU."
    return (
        "Shut down the notebooks that you are not using. The driver does not list them here. "
        "From a container or WSL, run `nvidia-smi` on the host to see them."
    )


def _held_by_unlisted_processes(incident: Incident) -> int:
    """Where the driver lists no processes or no sizes, they hold whatever is neither free nor this kernel's."""
    failure, own = incident.failure, _held_by_kernel(incident)
    if not failure.total or failure.free is None or own is None:
        return 0
    return failure.total - failure.free - own


def _held_by_kernel(incident: Incident) -> int | None:
    failure = incident.failure
    if failure.own is not None:
        return failure.own
    pools = incident.state.pools_on(failure.device)
    reserves = [failure.reserved, *(pool.reserved for pool in pools if pool is not incident.pool)]
    if None not in reserves:
        return sum(reserve or 0 for reserve in reserves) + _CONTEXT_SIZE
    if not pools and failure.in_use is None:
        return incident.account.bytes_of(*KERNEL_PARTS) + _CONTEXT_SIZE
    return None


def _hidden_holders(incident: Incident) -> Iterator[Cause]:
    gone = sum(part.bytes for part in incident.collected if part.was_traceback)
    if held := gone + sum(holder.bytes for holder in incident.hidden_holders):
        alive = [holder.name for holder in significant(incident.hidden_holders) if holder.bytes >= gone / 100]
        names = first_few(list(dict.fromkeys([EARLIER_TRACEBACK, *alive] if gone else alive)))
        title = f"{precise_size(held)} was still held by {names}, and not by any of your variables."
        fix = Fix("Release it with this command, which deletes no variable. Then run the cell again.", (FREE_COMMAND,))
        yield Cause("hidden-holders", title, fix, held)


def _garbage(incident: Incident) -> Iterator[Cause]:
    if held := sum(part.bytes for part in incident.collected if not part.was_traceback):
        title = f"{precise_size(held)} was still held by discarded objects that Python had not yet collected."
        text = (
            "Run this command, which deletes no variable, and then the cell again. "
            "If the cell itself discards large objects, such as models, call `gc.collect()` after each."
        )
        yield Cause("hidden-holders", title, Fix(text, (FREE_COMMAND,)), held)


def _unused_reserves(incident: Incident) -> Iterator[Cause]:
    """Memory that one allocator has reserved, while another needs it."""
    for pool in incident.state.pools_on(incident.account.device):
        if pool is incident.pool and not incident.failure.is_outside_pool:
            continue
        name = frameworks.title(pool.framework)
        unused, is_exact = incident.account.unused_by(pool)
        amount = precise_size(unused) if is_exact else f"up to {precise_size(unused)}"
        refused = "CUDA's libraries" if pool is incident.pool else incident.raiser
        what = f"{amount} that it is not using, and {refused} can't use that memory."
        if setting := incident.state.preallocating.get(pool.framework):
            fix = set_variable(pool.framework, setting)
            yield Cause("preallocation", f"{name} has preallocated {what}", fix, unused)
        elif is_exact or unused > 2 * _CONTEXT_SIZE:
            if allocators.memory_of(pool.framework).returns_memory:
                fix = Fix("Give it back with this command. Then run the cell again.", (FREE_COMMAND,))
            else:
                fix = Fix(f"Restart the kernel. {name} has no other way to give memory back.")
            yield Cause("reserve-unused", f"{name} keeps {what}", fix, unused)


def _fragmentation(incident: Incident) -> Iterator[Cause]:
    failure, pool, account = incident.failure, incident.pool, incident.account
    if failure.is_outside_pool or not (failure.framework and failure.asked and failure.in_use is not None):
        return
    reserved = failure.reserved
    if reserved is None and pool and account.kernel_total_is_exact:
        reserved = pool.in_use + account.unused_by(pool)[0] - _CONTEXT_SIZE
    unused = (reserved or 0) - failure.in_use
    # A training step that only just found room for this request would fail at its next one.
    needed = 2 * failure.asked if incident.graph_bytes >= incident.least_gain else failure.asked
    if unused <= 0 or unused + (failure.free or 0) < needed:
        return
    if fix := _defragment(incident, failure.framework, unused):
        title = (
            f"{precise_size(unused)} is reserved and unused, "
            f"but in pieces too small for this request of {precise_size(failure.asked)}."
        )
        yield Cause("fragmentation", title, fix, unused)


def _defragment(incident: Incident, framework: str, unused: int) -> Fix | None:
    failure, memory = incident.failure, incident.memory
    setting, line = memory.defragmentation(failure), memory.live_defragmentation(failure)
    if setting and not line:  # the framework has failed, so it has started
        return set_variable(framework, replace(setting, is_late=True))
    commands = [*([line] if line else []), FREE_COMMAND]
    text = "No restart is needed. Run these commands, and then the cell again."
    uses = incident.state.scan.uses.items()
    kept = {address for (device, address), use in uses if device == failure.device and use.kind == "variable"}
    if memory.stranded_by(failure.device or "", kept) >= unused / 4:
        commands += ["%gpumem --offload", "%gpumem --restore"]
        text += " The last two move your tensors to RAM and back, which closes the gaps between them."
    elif not line:
        return None
    return Fix(text, tuple(commands))


_HELD_RULES = (
    _hidden_holders,
    _garbage,
    leftovers.unused_graph,
    leftovers.kept_results,
    leftovers.replaced_values,
)
"""These find memory that is allocated in this kernel, and that the failed step did not need."""
