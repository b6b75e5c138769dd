"""JAX's part in `max_batch`. An array never changes, so it needs its copy only if a step replaces or donates it."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import BatchTrials, Copy
from ipygpu.system.introspection import bases, module_of, peek


class JaxBatchTrials(BatchTrials):
    def copy(self, value: object) -> Copy | None:
        if any(module_of(base).startswith("flax.nnx") for base in bases(type(value))):
            raise IpygpuError(
                "max_batch can't put Flax NNX objects back. Leave them out, and let the step train a copy "
                "from nnx.clone."
            )
        array = peek("jax", "Array")
        if isinstance(array, type) and isinstance(value, array) and not value.is_deleted():  # type: ignore[attr-defined]
            return _ArrayCopy(value)
        return None

    def wait(self, result: object) -> None:
        if peek("jax._src.xla_bridge", "_backends"):
            jax = sys.modules["jax"]
            jax.block_until_ready(result)
            # A step may store its results, and return nothing.
            jax.block_until_ready([array for array in jax.live_arrays() if not array.is_deleted()])


class _ArrayCopy(Copy):
    def __init__(self, array: Any) -> None:
        jax = sys.modules["jax"]
        self._find = weakref.ref(array)
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        self._key_kind = jax.random.key_impl(array) if is_key else None
        data = self._data()
        self.size = data.nbytes
        # With a sharding, the new array would be committed to its device, and functions would compile again.
        self._sharding = data.sharding if getattr(data, "committed", True) else None
        self._is_weak = getattr(data, "weak_type", False) and not data.ndim

    def take(self) -> None:
        # On the CPU, a view would keep the array from being donated.
        self._values = sys.modules["numpy"].array(self._data())

    def restore(self) -> object:
        jax, array = sys.modules["jax"], self._find()
        if array is None or array.is_deleted():
            array = jax.device_put(self._values.item() if self._is_weak else self._values.copy(), self._sharding)
            if self._key_kind is not None:
                array = jax.random.wrap_key_data(array, impl=self._key_kind)
            self._find = weakref.ref(array)
        return array

    def _data(self) -> Any:
        return self._find() if self._key_kind is None else sys.modules["jax"].random.key_data(self._find())
