"""`--free`: lets go of what the user can't see, and measures what that gave back."""

from __future__ import annotations

import gc
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ipygpu.frameworks.base.memory import HOST, Pool
from ipygpu.gpumem import census, frameworks, meters, roots

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@dataclass(frozen=True)
class Release:
    device: str
    framework: str | None
    released: int
    """Bytes of tensors that are gone."""
    returned: int | None
    """Bytes that the driver, or for the host the system, got back."""
    reason: str | None
    """Why memory is still held."""


@dataclass(frozen=True)
class Freed:
    dropped: tuple[str, ...]
    devices: tuple[Release, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"dropped": list(self.dropped), "devices": [asdict(release) for release in self.devices]}


def free(shell: InteractiveShell | None, budget: float) -> Freed:
    found = census.take(shell, budget)
    pools, resident = frameworks.pools(), meters.resident()
    if shell:
        roots.forget_outputs(shell, {identity for _, identity in found.outputs})
    had_traceback = roots.forget_tracebacks(shell)
    gc.collect()
    for framework in frameworks.FRAMEWORKS.values():
        with suppress(RuntimeError):  # after a device-side assert every CUDA call fails, and the figures will show it
            framework.empty_cache()

    after = {(pool.framework, pool.device): pool for pool in frameworks.pools()}
    releases = [of_pool(pool, after.get((pool.framework, pool.device), pool)) for pool in pools]
    gone: Counter[str] = Counter()
    alive: Counter[str] = Counter()
    for device, size, tensors in found.unseen:
        (gone if all(tensor() is None for tensor in tensors) else alive)[device] += size
    for device in sorted({HOST, *gone, *alive} - {pool.device for pool in pools}):
        now = meters.resident() if device == HOST else None
        returned = None if resident is None or now is None else max(0, resident - now)
        releases.append(Release(device, None, gone[device], returned, _why_held(gone[device], alive[device], returned)))
    earlier = [holder.name for holder in found.holders if holder.kind == "traceback"]
    dropped = [*([roots.LAST_TRACEBACK] * had_traceback), *earlier, *(name for name, _ in found.outputs)]
    return Freed(tuple(dict.fromkeys(dropped)), tuple(releases))


def of_pool(before: Pool, after: Pool) -> Release:
    framework = frameworks.FRAMEWORKS[before.framework]
    returned, reason = None, None
    if before.reserved is not None and after.reserved is not None:
        returned = max(0, before.reserved - after.reserved)
    if not framework.RETURNS_MEMORY:
        reason = f"{framework.TITLE} keeps what it has reserved, for its own later use, until the kernel restarts."
    elif after.reserved is not None and after.reserved > after.in_use:
        reason = f"{framework.TITLE} can't give back a block while a live tensor is in any part of it."
    return Release(before.device, before.framework, max(0, before.in_use - after.in_use), returned, reason)


def _why_held(gone: int, alive: int, returned: int | None) -> str | None:
    if alive:
        return "Some of those tensors are still alive: a module, a thread or an unsearched object holds them too."
    if returned is not None and returned < gone // 2:
        return "The process keeps freed RAM for its own later use."
    return None
