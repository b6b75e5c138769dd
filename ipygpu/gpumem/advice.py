"""What is worth doing about a scene. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu.display.words import listing, size
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.base.memory import GIB, HOST, MIB, Pool, Setting
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.census import Holder
from ipygpu.gpumem.frameworks import FRAMEWORKS
from ipygpu.gpumem.scene import Scene
from ipygpu.gpumem.tables import some

FREE = ("%gpumem --free",)


def findings(scene: Scene) -> Iterator[Finding]:
    hidden = [holder for holder in scene.census.holders if holder.kind != "variable"]
    if sum(holder.bytes for holder in hidden) >= MIB:
        yield _hidden(hidden)
    for account in scene.accounts:
        for pool in scene.pools_on(account):
            unused, _ = account.unused_by(pool)
            if unused >= max(GIB, (account.memory_total or 0) // 4):
                yield _reserve(account, pool, scene.preallocating.get(pool.framework))
    for name, setting in scene.preallocating.items():
        if scene.accounts and not setting.is_late:
            title = f"{FRAMEWORKS[name].TITLE} has not started. On a GPU it will reserve most of the memory at once."
            evidence = ("effect: other notebooks and frameworks can't use that memory, however small the model is",)
            yield Finding("preallocation-ahead", "info", title, evidence, set_variable(name, setting), name)


def set_variable(framework: str, setting: Setting) -> Fix:
    title = FRAMEWORKS[framework].TITLE
    text = f"It is not too late. Run this before {title} does any work:"
    if setting.is_late:
        why = f"It is too late for the setting below, because {title} has started."
        if setting.was_missed:
            why = f"The setting below was made too late, after {title} had started."
        text = f"{why} Restart the kernel, and put this in the first cell, before the imports:"
    return Fix(text, (f"%env {setting.variable}={setting.value}",))


def sized_names(holders: Sequence[Holder]) -> str:
    return some([f"{holder.name} ({size(holder.bytes)})" for holder in holders])


def _hidden(holders: Sequence[Holder]) -> Finding:
    devices = dict.fromkeys(holder.device for holder in holders)
    kinds = {"output": "cached outputs", "traceback": "tracebacks"}
    total = size(sum(holder.bytes for holder in holders))
    return Finding(
        "hidden-holders",
        "warning",
        f"{total} is held only by {listing(kinds[holder.kind] for holder in holders)}, which del can't reach.",
        tuple(
            f"{'in RAM' if device == HOST else f'on {device}'}: "
            + sized_names([holder for holder in holders if holder.device == device])
            for device in devices
        ),
        Fix("Release it. No variable is deleted.", FREE),
    )


def _reserve(account: Account, pool: Pool, preallocation: Setting | None) -> Finding:
    framework = FRAMEWORKS[pool.framework]
    unused, is_exact = account.unused_by(pool)
    evidence = (
        f"in use: {size(pool.in_use)}" + (f", and {size(pool.peak)} at its peak" if pool.peak is not None else ""),
        f"not in use: {'' if is_exact else 'up to '}{size(unused)}",
    )
    if preallocation:
        title = f"{framework.TITLE} reserved most of {account.title} when it started, whatever the model's size."
        return Finding(
            "preallocation", "info", title, evidence, set_variable(pool.framework, preallocation), pool.framework
        )
    title = f"{framework.TITLE} keeps memory on {account.title} that it has used before, to use it again."
    fix = Fix("Nothing, unless another process needs it. Only restarting the kernel gives it back.")
    if framework.RETURNS_MEMORY:
        fix = Fix("Nothing, unless another process needs it. This gives it back:", FREE)
    return Finding("reserve-unused", "info", title, evidence, fix, pool.framework)
