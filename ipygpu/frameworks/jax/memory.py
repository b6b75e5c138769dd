"""JAX: arrays and their shards, and XLA's allocator."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from ipygpu.frameworks.base.memory import HOST, OPAQUE, Block, Failure, Kind, Memory, Pool, Setting, no_parts
from ipygpu.frameworks.base.settings import advised_setting, value_in_force
from ipygpu.system.introspection import peek

_ALLOCATOR, _PREALLOCATE = "XLA_PYTHON_CLIENT_ALLOCATOR", "XLA_PYTHON_CLIENT_PREALLOCATE"


class JaxMemory(Memory):
    """JAX has no way to empty its cache. `jax.clear_caches` would only make the user compile again."""

    def kind_of(self, cls: type, name: str) -> Kind | None:
        # The classes have moved between modules, and have kept their names.
        if name.startswith(("jax.", "jaxlib.")):
            return _KINDS.get(name.rpartition(".")[2])
        return None

    def pools(self) -> list[Pool]:
        backends = peek("jax._src.xla_bridge", "_backends")
        client = backends.get("cuda") if isinstance(backends, dict) else None
        if not client:
            return []
        return [pool for device in client.local_devices() if (pool := _pool(device))]

    def preallocation(self) -> Setting | None:
        if peek("jax", "__version__") is None:
            return None
        is_off = value_in_force("jax", _PREALLOCATE) in ("false", "False", "0")
        if is_off or value_in_force("jax", _ALLOCATOR).lower() == "platform":
            return None
        return advised_setting("jax", _PREALLOCATE, "false")

    def defragmentation(self, failure: Failure) -> Setting | None:
        is_default = value_in_force("jax", _ALLOCATOR).lower() in ("", "default", "bfc")
        return advised_setting("jax", _ALLOCATOR, "cuda_async") if is_default else None

    def higher_limit(self) -> Setting:
        # Newer releases have a second name, and refuse to start if both are set.
        newer = "XLA_CLIENT_MEM_FRACTION"
        return Setting(newer if os.environ.get(newer) else "XLA_PYTHON_CLIENT_MEM_FRACTION", ".95", is_late=True)


def _pool(device: Any) -> Pool | None:
    # The platform allocator has no figures, and a figure that is not kept is -1.
    stats = {name: value for name, value in (device.memory_stats() or {}).items() if value >= 0}
    if not stats.get("peak_bytes_in_use"):
        return None
    return Pool(
        "jax",
        f"cuda:{device.local_hardware_id}",
        in_use=stats["bytes_in_use"],
        peak=stats["peak_bytes_in_use"],
        reserved=stats.get("pool_bytes") or None,
        limit=stats.get("bytes_limit") or None,
    )


def _blocks(array: Any) -> Iterator[Block]:
    if array.is_deleted():  # also by being donated
        return
    # `addressable_shards` is cached on the array, and the cycle would delay its release.
    for shard in array._arrays:
        address = shard.unsafe_buffer_pointer() if shard.is_ready() else None  # or it would wait for the result
        size = shard.on_device_size_in_bytes()
        yield Block(_device_of(shard), size, tuple(shard.shape), str(shard.dtype), address, id(shard))


def _device_of(shard: Any) -> str:
    (device,) = shard.devices()
    if device.platform == "cpu" or "host" in (getattr(shard.sharding, "memory_kind", None) or ""):
        return HOST
    return f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else f"{device.platform}:{device.id}"


_KINDS = {"ArrayImpl": Kind("tensor", _blocks, no_parts), "Client": OPAQUE, "Device": OPAQUE, "JaxprEqn": OPAQUE}
