"""The libcuda that this process has already loaded. Nothing here loads it, or starts CUDA."""

from __future__ import annotations

import ctypes
import uuid
from contextlib import suppress

from ipygpu.system.already_loaded import already_loaded

LIBCUDA, WINDOWS_LIBCUDA = "libcuda.so.1", "nvcuda.dll"


def _loaded() -> ctypes.CDLL | None:
    return already_loaded(LIBCUDA, WINDOWS_LIBCUDA)


def is_loaded() -> bool:
    return _loaded() is not None


def device_count() -> int | None:
    """None until something else has started CUDA."""
    cuda, count = _loaded(), ctypes.c_int()
    with suppress(AttributeError):
        if cuda is not None and not cuda.cuDeviceGetCount(ctypes.byref(count)):
            return count.value
    return None


def device_uuids() -> dict[str, str]:
    """By `cuda:N`, without NVML's `GPU-` or `MIG-`. It is empty until something else has started CUDA."""
    cuda, device, raw = _loaded(), ctypes.c_int(), ctypes.create_string_buffer(16)
    found: dict[str, str] = {}
    if cuda is None:
        return found
    with suppress(AttributeError):
        identify = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid  # only the first knows MIG
        for ordinal in range(device_count() or 0):
            if not (cuda.cuDeviceGet(ctypes.byref(device), ordinal) or identify(raw, device)):
                found[f"cuda:{ordinal}"] = str(uuid.UUID(bytes=raw.raw))
    return found


def contexts() -> set[str]:
    """The devices on which this process has a CUDA context. Asking makes none."""
    cuda = _loaded()
    found: set[str] = set()
    if cuda is None:
        return found
    with suppress(AttributeError):
        for ordinal in range(device_count() or 0):
            device, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
            if not cuda.cuDeviceGet(ctypes.byref(device), ordinal):
                cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
            if is_active.value:
                found.add(f"cuda:{ordinal}")
    return found
