"""The frameworks' allocators. Nothing here imports a framework or makes it start."""

from __future__ import annotations

from contextlib import suppress

from ipygpu import frameworks
from ipygpu.frameworks.base.memory import Memory, Pool


def memories() -> dict[str, Memory]:
    """The memory capability of each framework that has one, by the framework's name."""
    return {name: memory for name, framework in frameworks.registered().items() if (memory := framework.memory())}


def memory_of(framework: str | None) -> Memory:
    """The defaults stand in for a framework without the capability, and for a library that is no framework."""
    memory = memories().get(framework) if framework else None
    return memory or Memory()


def pools() -> list[Pool]:
    found = []
    for memory in memories().values():
        with suppress(Exception):  # the framework is half imported, or its GPU is in an error state
            found += memory.pools()
    return found
