"""Everything that is known of this process's memory at one moment."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ipygpu.frameworks.base.memory import Pool, Setting
from ipygpu.gpumem import allocators
from ipygpu.gpumem.accounts import Account, build_accounts
from ipygpu.gpumem.tensors import roots
from ipygpu.gpumem.tensors.tensor_scan import TensorScan, scan_tensors
from ipygpu.nvidia import libcuda, readings

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@dataclass(frozen=True)
class MemoryState:
    scan: TensorScan
    accounts: tuple[Account, ...] = ()
    pools: tuple[Pool, ...] = ()
    preallocating: Mapping[str, Setting] = field(default_factory=dict)
    """The frameworks that take most of a GPU at once, each with the setting that stops it."""
    reason: str | None = None
    """Why the driver gave no GPUs."""

    def pools_on(self, device: str | None) -> list[Pool]:
        return [pool for pool in self.pools if pool.device == device]


def gather_state(
    shell: InteractiveShell | None, budget: float, assigning_cells: Mapping[str, int] | None = None
) -> MemoryState:
    scan = scan_tensors(shell, budget, assigning_cells)
    reading, pools = readings.read(), allocators.pools()
    tensor_bytes: Counter[str] = Counter()
    for holder in scan.holders:
        tensor_bytes[holder.device] += holder.bytes
    uuids, contexts = libcuda.device_uuids(), libcuda.contexts()
    accounts = build_accounts(reading, uuids, pools, tensor_bytes, os.getpid(), contexts=contexts)
    return MemoryState(scan, accounts, tuple(pools), _preallocating(shell), reading.reason)


def _preallocating(shell: InteractiveShell | None) -> dict[str, Setting]:
    # TensorFlow imports JAX, which is then never started. So a framework counts if it has started, or the user has it.
    imported = roots.imported_packages(shell)
    settings = {}
    for name, memory in allocators.memories().items():
        setting = memory.preallocation()
        if setting and (setting.is_late or name in imported):
            settings[name] = setting
    return settings
