"""Everything that is known of this process's memory at one moment."""

from __future__ import annotations

import ctypes
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ipygpu.frameworks.base.memory import Pool, Setting
from ipygpu.gpumem import allocators
from ipygpu.gpumem.accounts import Account, build_accounts
from ipygpu.gpumem.tensors import roots
from ipygpu.gpumem.tensors.tensor_scan import TensorScan, scan_tensors
from ipygpu.nvidia import libcuda, readings
from ipygpu.system.already_loaded import already_loaded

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
    accounts = build_accounts(reading, libcuda.device_uuids(), pools, tensor_bytes, os.getpid(), contexts=_contexts())
    return MemoryState(scan, accounts, tuple(pools), _preallocating(shell), reading.reason)


def _contexts() -> set[str]:
    """The devices on which this process has a CUDA context. Asking makes none."""
    cuda = already_loaded(libcuda.LIBCUDA, libcuda.WINDOWS_LIBCUDA)
    found: set[str] = set()
    if cuda is None:
        return found
    with suppress(AttributeError):
        for ordinal in range(libcuda.device_count() or 0):
            device, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
            if not cuda.cuDeviceGet(ctypes.byref(device), ordinal):
                cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
            if is_active.value:
                found.add(f"cuda:{ordinal}")
    return found


def _preallocating(shell: InteractiveShell | None) -> dict[str, Setting]:
    # TensorFlow imports JAX, which is then never started. So a framework counts if it has started, or the user has it.
    imported = roots.imported_packages(shell)
    settings = {}
    for name, memory in allocators.memories().items():
        setting = memory.preallocation()
        if setting and (setting.is_late or name in imported):
            settings[name] = setting
    return settings
