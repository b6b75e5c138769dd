"""JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipygpu.frameworks.base.framework import Framework

if TYPE_CHECKING:
    from ipygpu.frameworks.base.memory import Memory
    from ipygpu.frameworks.base.profiler import Profiler


class Jax(Framework):
    name = "jax"
    title = "JAX"
    rank = 3
    packages = ("jaxlib", "flax", "optax", "equinox", "haiku")

    def memory(self) -> Memory:
        from ipygpu.frameworks.jax.memory import JaxMemory

        return JaxMemory()

    def profiler(self) -> Profiler:
        from ipygpu.frameworks.jax.profiler import JaxProfiler

        return JaxProfiler()


FRAMEWORK = Jax()
