"""`--free`: releases what tracebacks, cached outputs and allocators keep, and measures what that gave back."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ipygpu import frameworks
from ipygpu.frameworks.base.memory import HOST, Pool
from ipygpu.gpumem import allocators
from ipygpu.gpumem.tensors import roots
from ipygpu.gpumem.tensors.tensor_scan import TensorScan, scan_tensors
from ipygpu.gpumem.tracking.meters import resident_size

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
    scan = scan_tensors(shell, budget)
    pools, resident_before = allocators.pools(), resident_size()
    dropped = _drop_hidden_holders(shell, scan)
    gc.collect()
    for memory in allocators.memories().values():
        with suppress(RuntimeError):  # after a device-side assert every CUDA call fails, and the figures will show it
            memory.empty_cache()

    after = {(pool.framework, pool.device): pool for pool in allocators.pools()}
    releases = [pool_release(pool, after.get((pool.framework, pool.device), pool)) for pool in pools]
    releases += _releases_without_pool(scan, {pool.device for pool in pools}, resident_before)
    return Freed(dropped, tuple(releases))


def _drop_hidden_holders(shell: InteractiveShell | None, scan: TensorScan) -> tuple[str, ...]:
    """Gives their names."""
    if shell:
        roots.forget_outputs(shell, {identity for _, identity in scan.outputs})
    had_traceback = roots.forget_tracebacks(shell)
    names = [roots.LAST_TRACEBACK] if had_traceback else []
    names += [holder.name for holder in scan.holders if holder.kind == "traceback"]
    names += [name for name, _ in scan.outputs]
    return tuple(dict.fromkeys(names))


def pool_release(before: Pool, after: Pool) -> Release:
    title = frameworks.title(before.framework)
    returned, reason = None, None
    if before.reserved is not None and after.reserved is not None:
        returned = max(0, before.reserved - after.reserved)
    if not allocators.memory_of(before.framework).returns_memory:
        reason = f"{title} keeps what it has reserved, for its own later use, until the kernel restarts."
    elif after.reserved is not None and after.reserved > after.in_use:
        reason = f"{title} keeps the rest, because it can't give back a block that still has a live tensor in it."
    return Release(before.device, before.framework, max(0, before.in_use - after.in_use), returned, reason)


def _releases_without_pool(
    scan: TensorScan, pool_devices: Collection[str], resident_before: int | None
) -> Iterator[Release]:
    """Where no allocator gives figures, as in RAM, weak references tell which tensors are gone."""
    gone: Counter[str] = Counter()
    alive: Counter[str] = Counter()
    for storage in scan.hidden_storages:
        if all(tensor() is None for tensor in storage.tensors):
            gone[storage.device] += storage.size
        else:
            alive[storage.device] += storage.size
    for device in sorted({HOST, *gone, *alive}.difference(pool_devices)):
        returned = None
        if device == HOST and resident_before is not None and (resident := resident_size()) is not None:
            returned = max(0, resident_before - resident)
        yield Release(device, None, gone[device], returned, _why_held(gone[device], alive[device], returned))


def _why_held(gone: int, alive: int, returned: int | None) -> str | None:
    if alive:
        return "Some tensors are still alive, because a module, a thread or an object that was not searched holds them."
    if returned is not None and returned < gone // 2:
        return "The process keeps freed RAM for its own later use."
    return None
