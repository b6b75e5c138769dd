"""JAX: arrays and their shards, and XLA's allocator."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from ipygpu.frameworks.base.memory import HOST, OPAQUE, Block, Failure, Kind, Pool, Setting
from ipygpu.frameworks.base.settings import setting, value_in_force
from ipygpu.system.introspection import peek

TITLE = "JAX"
RETURNS_MEMORY = False

_ALLOCATOR, _PREALLOCATE = "XLA_PYTHON_CLIENT_ALLOCATOR", "XLA_PYTHON_CLIENT_PREALLOCATE"


def kind_of(cls: type, name: str) -> Kind | None:
    # The class has moved between modules, and has kept its name.
    if name.startswith(("jax.", "jaxlib.")):
        return _KINDS.get(name.rpartition(".")[2])
    return None


def _blocks(array: Any) -> Iterator[Block]:
    if array.is_deleted():  # also by being donated
        return
    # `addressable_shards` is cached on the array, and the cycle would delay its release.
    for shard in array._arrays:
        (device,) = shard.devices()
        if device.platform == "cpu" or "host" in (getattr(shard.sharding, "memory_kind", None) or ""):
            place = HOST
        else:
            place = f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else f"{device.platform}:{device.id}"
        address = shard.unsafe_buffer_pointer() if shard.is_ready() else None  # or it would wait for the result
        yield Block(place, shard.on_device_size_in_bytes(), tuple(shard.shape), str(shard.dtype), address, id(shard))


_KINDS = {"ArrayImpl": Kind("tensor", _blocks, OPAQUE.parts), "Client": OPAQUE, "Device": OPAQUE, "JaxprEqn": OPAQUE}


def pools() -> list[Pool]:
    backends = peek("jax._src.xla_bridge", "_backends")
    client = backends.get("cuda") if isinstance(backends, dict) else None
    found = []
    for device in client.local_devices() if client else ():
        # The platform allocator has no figures, and one that is not kept is -1.
        stats = {name: value for name, value in (device.memory_stats() or {}).items() if value >= 0}
        if stats.get("peak_bytes_in_use"):
            figures = (stats.get(name) or None for name in ("peak_bytes_in_use", "pool_bytes", "bytes_limit"))
            found.append(Pool("jax", f"cuda:{device.local_hardware_id}", stats["bytes_in_use"], *figures))
    return found


def empty_cache() -> None:
    """It has no way to. `jax.clear_caches` would only make the user compile again."""


def preallocation() -> Setting | None:
    is_off = value_in_force("jax", _PREALLOCATE) in ("false", "False", "0")
    if peek("jax", "__version__") is None or is_off or value_in_force("jax", _ALLOCATOR).lower() == "platform":
        return None
    return setting("jax", _PREALLOCATE, "false")


def defragmentation(failure: Failure) -> Setting | None:
    is_default = value_in_force("jax", _ALLOCATOR).lower() in ("", "default", "bfc")
    return setting("jax", _ALLOCATOR, "cuda_async") if is_default else None


def higher_limit() -> Setting | str:
    # Newer releases have a second name, and refuse to start if both are set.
    newer = "XLA_CLIENT_MEM_FRACTION"
    return Setting(newer if os.environ.get(newer) else "XLA_PYTHON_CLIENT_MEM_FRACTION", ".95", is_late=True)
