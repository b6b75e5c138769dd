"""Tells the causes of running out of memory apart. Pure: the error's figures come first, then the scene's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ipygpu.display import words
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.base.memory import GIB, HOST, MIB, Failure, Pool, Setting
from ipygpu.gpumem.accounts import OWN, Account
from ipygpu.gpumem.advice import FREE, set_variable, sized_names
from ipygpu.gpumem.census import Holder
from ipygpu.gpumem.frameworks import FRAMEWORKS
from ipygpu.gpumem.roots import LAST_TRACEBACK
from ipygpu.gpumem.scene import Scene
from ipygpu.gpumem.tables import some

_CONTEXT = GIB
"""The most that a CUDA context and its libraries are taken to need."""
_SMALL_CARD = 4.5 * GIB
_NO_ACCOUNT = Account(None, None, None, None, None, None, None, ())
_SMALLER = "Use a smaller batch. If a batch of one fails too, it takes half precision, a smaller model or a larger GPU."


@dataclass(frozen=True)
class _Case:
    failure: Failure
    """With the gaps in the message filled from the scene."""
    account: Account
    pool: Pool | None
    scene: Scene

    @property
    def who(self) -> str:
        return FRAMEWORKS[self.failure.framework].TITLE if self.failure.framework else "CUDA"

    @property
    def holders(self) -> list[Holder]:
        return self.scene.census.on(self.failure.device)

    @property
    def hidden(self) -> list[Holder]:
        """The last traceback is this error's own, so it came too late to be the cause."""
        return [it for it in self.holders if it.kind != "variable" and it.name != LAST_TRACEBACK]


class _Cause(NamedTuple):
    code: str
    size: int
    """What curing it would win."""
    title: str
    fix: Fix


def size(number_of_bytes: int) -> str:
    """With two decimals, as in the frameworks' messages."""
    return f"{number_of_bytes / GIB:.2f} GiB" if number_of_bytes >= 0.25 * GIB else words.size(number_of_bytes)


def diagnose(failure: Failure, scene: Scene) -> Finding | None:
    """None for a disguise on a GPU that is not full."""
    case = _case(failure, scene)
    # One array that is too large fails to be copied, and leaves the GPU as empty as it was.
    is_failed_copy = case.pool is not None and not failure.is_outside_pool
    if failure.disguise and not (is_failed_copy or _is_full(case.failure)):
        return None
    cause = _host_cause(case) if failure.device == HOST else _gpu_cause(case)
    return Finding(cause.code, "error", cause.title, tuple(_evidence(case, cause)), cause.fix, case.failure.framework)


def _is_full(failure: Failure) -> bool:
    # The driver's own reserve, some hundreds of MiB, is in what looks free.
    return failure.free is not None and failure.free <= min(GIB, (failure.total or 0) // 6)


def _case(failure: Failure, scene: Scene) -> _Case:
    account = _NO_ACCOUNT if failure.device == HOST else _account(failure, scene)
    failure = replace(failure, device=failure.device or account.device)
    pools = [pool for pool in scene.pools if pool.device == failure.device]
    if failure.framework is None and len(pools) == 1:
        failure = replace(failure, framework=pools[0].framework)
    pool = next((pool for pool in pools if pool.framework == failure.framework), None)
    if failure.total is None and account.memory_total is not None:
        failure = replace(failure, total=account.memory_total, free=account.bytes_of("free"))
    if failure.in_use is None and pool:
        # The failed step's own tensors are gone by now, so the peak is nearer to the truth.
        in_use = pool.in_use if failure.is_outside_pool else pool.peak or pool.in_use
        failure = replace(failure, in_use=in_use, reserved=pool.reserved, limit=pool.limit)
    return _Case(failure, account, pool, scene)


def _account(failure: Failure, scene: Scene) -> Account:
    # An error from a worker or another machine may be about a GPU that is not one of these.
    fitting = [
        account
        for account in scene.accounts
        if not (failure.total and account.memory_total) or abs(account.memory_total / failure.total - 1) < 0.15
    ]
    named = [it for it in fitting if failure.device and it.device == failure.device]
    unplaced = [it for it in fitting if not (failure.device and it.device)]
    likely = named or [it for it in unplaced if it.is_ours] or [it for it in unplaced if it.device]
    # Where CUDA could not even start, only the driver's figures are left, and they don't say which GPU was meant.
    if not likely and (len(unplaced) == 1 or all(_is_taken(it) for it in unplaced)):
        likely = unplaced
    return max(likely, key=lambda it: (it.memory_used or 0) / (it.memory_total or 1), default=_NO_ACCOUNT)


def _is_taken(account: Account) -> bool:
    return _is_full(Failure(total=account.memory_total, free=account.bytes_of("free")))


def _gpu_cause(case: _Case) -> _Cause:
    failure = case.failure
    asked, total = failure.asked or 0, failure.total
    if total and asked > total:
        title = f"One request, for {size(asked)}, is larger than the whole GPU."
        fix = Fix("Check the shapes in the failing line for a broadcast or a batch that is larger than you meant.")
        return _Cause("gpu-too-small", 0, title, fix)
    if failure.is_outside_pool and total and (failure.free or 0) > total / 2:
        title = "CUDA refused a request, though most of this GPU is free."
        fix = Fix("Check whether the failing line asks for pinned RAM, for another GPU, or for one very large array.")
        return _Cause("out-of-memory", 0, title, fix)
    # A desktop's 200 MiB would "explain" any small request, so a cause has to be a real share of the card.
    least = total // 10 if total else 256 * MIB
    causes = [
        it for it in (_others(case), _hidden(case), *_reserves(case), _fragments(case)) if it and it.size >= least
    ]
    if limited := _limit(case):  # the card has room, so only what is inside the allocator can be in the way
        inside = ("hidden-holders", "fragmentation") if _fits_limit(failure) else ("hidden-holders",)
        return next((it for it in causes if it.code in inside and it.size >= asked), limited)
    if causes and sum(cause.size for cause in causes) >= asked - (failure.free or 0):
        return max(causes, key=lambda cause: cause.size)
    if total is None or (failure.in_use is None and not case.account.is_ours):
        return _Cause("out-of-memory", 0, f"{case.who} ran out of GPU memory, and nothing shows why.", Fix(_SMALLER))
    return _Cause("gpu-too-small", 0, "This work needs more memory than the GPU has.", Fix(_SMALLER))


def _fits_limit(failure: Failure) -> bool:
    return (failure.in_use or 0) + (failure.asked or 0) <= (failure.limit or 0)


def _limit(case: _Case) -> _Cause | None:
    failure = case.failure
    if not (failure.framework and failure.limit and failure.total and failure.asked):
        return None
    held = failure.reserved or failure.in_use or 0
    needed = (failure.in_use or 0) + failure.asked
    has_room = needed <= min(0.95 * failure.total, held + (failure.free or 0))
    # PyTorch counts what it has reserved against the limit, and names the limit in its message only if one is set.
    is_refused = failure.framework == "torch" and held + failure.asked > failure.limit
    if not (has_room and (is_refused or not _fits_limit(failure))):
        return None
    how = FRAMEWORKS[failure.framework].higher_limit()
    title = f"{case.who} may use only {size(failure.limit)} of this GPU, which has room for more."
    return _Cause(
        "allocator-limit", 0, title, set_variable(failure.framework, how) if isinstance(how, Setting) else Fix(how)
    )


def _others(case: _Case) -> _Cause | None:
    failure, account = case.failure, case.account
    processes = [part for part in account.parts if part.kind == "process"]
    held = account.bytes_of("process")
    if failure.total and failure.free is not None:
        # Where the driver lists no processes or no sizes, they are what is left over.
        own = failure.own
        pools = [pool for pool in case.scene.pools if pool.device == failure.device and pool is not case.pool]
        if own is None and failure.reserved is not None and all(pool.reserved is not None for pool in pools):
            own = failure.reserved + sum(pool.reserved or 0 for pool in pools) + _CONTEXT
        if own is None and not (case.pool or pools) and failure.in_use is None:
            own = account.bytes_of(*OWN) + _CONTEXT
        if own is not None and not held:
            held = failure.total - failure.free - own
    if held <= 0:
        return None
    then = ""
    if case.pool and not FRAMEWORKS[case.pool.framework].RETURNS_MEMORY:
        then = f" Then restart this kernel, because {case.who} sized its reserve when it started."
    if not processes:
        fix = Fix(
            f"Shut down the notebooks that you are not using. nvidia-smi, outside any container, lists all.{then}"
        )
        return _Cause("other-process", held, f"Other processes hold about {size(held)} of this GPU.", fix)
    first = processes[0]
    title = f"Other processes hold {size(held)} of this GPU."
    if first.bytes is not None and first.bytes >= held / 2:
        title = f"Another process holds {size(first.bytes)} of this GPU: {first.name}."
    return _Cause(
        "other-process", held, title, Fix(f"Shut down {first.name} if it is yours, or use another GPU.{then}")
    )


def _hidden(case: _Case) -> _Cause | None:
    held = sum(holder.bytes for holder in case.hidden)
    names = some(list(dict.fromkeys(holder.name for holder in case.hidden)))
    title = f"{size(held)} was still held by {names}, which no variable shows."
    fix = Fix("Release it, and run the cell again. No variable is deleted.", FREE)
    return _Cause("hidden-holders", held, title, fix) if held else None


def _reserves(case: _Case) -> Iterator[_Cause]:
    """Memory that one allocator sits on, while another needs it."""
    for pool in case.scene.pools_on(case.account):
        if pool is case.pool and not case.failure.is_outside_pool:
            continue
        framework, (unused, is_exact) = FRAMEWORKS[pool.framework], case.account.unused_by(pool)
        victim = "CUDA's libraries" if pool is case.pool else case.who
        amount = f"{'' if is_exact else 'up to '}{size(unused)} that it is not using, which {victim} can't have."
        if setting := case.scene.preallocating.get(pool.framework):
            title = f"{framework.TITLE} has preallocated {amount}"
            yield _Cause("preallocation", unused, title, set_variable(pool.framework, setting))
        elif is_exact or unused > 2 * _CONTEXT:
            fix = Fix("Give it back, and run the cell again.", FREE)
            fix = fix if framework.RETURNS_MEMORY else Fix("Only restarting the kernel gives it back.")
            yield _Cause("reserve-unused", unused, f"{framework.TITLE} keeps {amount}", fix)


def _fragments(case: _Case) -> _Cause | None:
    failure, pool = case.failure, case.pool
    if failure.is_outside_pool or not (failure.framework and failure.asked and failure.in_use is not None):
        return None
    reserved = failure.reserved
    if reserved is None and pool and all(it.bytes is not None for it in case.account.parts if it.kind in OWN):
        reserved = pool.in_use + case.account.unused_by(pool)[0] - _CONTEXT
    unused = (reserved or 0) - failure.in_use
    setting = FRAMEWORKS[failure.framework].defragmentation(failure)
    if setting is None or unused <= 0 or unused + (failure.free or 0) < failure.asked:
        return None
    title = f"{size(unused)} is reserved and unused, but in pieces too small for the {size(failure.asked)} asked for."
    return _Cause("fragmentation", unused, title, set_variable(failure.framework, replace(setting, is_late=True)))


def _host_cause(case: _Case) -> _Cause:
    hidden = _hidden(case)
    if hidden and hidden.size >= (case.failure.asked or GIB):
        return hidden
    fix = Fix("Check the shapes in the failing line, or work on less data at a time.")
    return _Cause("host-memory-exhausted", 0, f"{case.who} ran out of the host's RAM, not of GPU memory.", fix)


def _evidence(case: _Case, cause: _Cause) -> Iterator[str]:
    failure = case.failure
    if failure.disguise:
        meaning = "on a full GPU usually means that memory ran out"
        if not failure.is_outside_pool:
            meaning = "means that an array found no room on the GPU, as when a whole data set is passed at once"
        yield f'error: "{failure.disguise}" {meaning}'
    if failure.asked is not None:
        yield f"asked for: {size(failure.asked)}"
    if failure.total is not None:
        free = "" if failure.free is None else f", {size(failure.free)} free"
        yield f"GPU: {size(failure.total)} in all{free}"
    if failure.in_use is not None:
        at_peak = " at its peak" * (case.pool is not None and failure.in_use == case.pool.peak != case.pool.in_use)
        reserved = "" if failure.reserved is None else f", {size(failure.reserved)} reserved"
        yield f"{case.who}: {size(failure.in_use)} allocated{at_peak}{reserved}"
    if variables := [holder for holder in case.holders if holder.kind == "variable"]:
        yield f"variables: {sized_names(variables)}"
    if failure.total and failure.total <= _SMALL_CARD:
        is_main = cause.code == "gpu-too-small"
        yield "small card: the host's RAM can't be added to it" + ", so a smaller batch may be needed too" * (
            not is_main
        )
    kept = sum(holder.bytes for holder in case.holders if holder.kind != "variable")
    if kept >= MIB and cause.code != "hidden-holders":
        holder = "tracebacks and cached outputs hold" if case.hidden else "this traceback holds"
        yield f"before a retry: {holder} {size(kept)}, which {FREE[0]} releases"
