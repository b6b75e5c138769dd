"""JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipygpu.frameworks.base.framework import Framework

if TYPE_CHECKING:
    from ipygpu.frameworks.base.memory import Memory
    from ipygpu.frameworks.base.out_of_memory import OutOfMemoryReader
    from ipygpu.frameworks.base.profiler import Profiler


class Jax(Framework):
    name = "jax"
    title = "JAX"
    rank = 3
    packages = ("jaxlib", "flax", "optax", "equinox", "haiku")

    def memory(self) -> Memory:
        from ipygpu.frameworks.jax.memory import JaxMemory

        return JaxMemory()

    def out_of_memory(self) -> OutOfMemoryReader:
        from ipygpu.frameworks.base.xla_out_of_memory import XlaOutOfMemory

        return XlaOutOfMemory()

    def profiler(self) -> Profiler:
        from ipygpu.frameworks.jax.profiler import JaxProfiler

        return JaxProfiler()


FRAMEWORK = Jax()
