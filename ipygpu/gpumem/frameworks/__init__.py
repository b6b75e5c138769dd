"""What each framework keeps in memory, and how. A new framework is a new file that fits `Framework`.

None of these imports its framework or makes it start.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from ipygpu.frameworks.base.memory import Failure, Kind, Pool, Setting
from ipygpu.frameworks.jax import memory as jax
from ipygpu.frameworks.keras import memory as keras
from ipygpu.frameworks.tensorflow import memory as tensorflow
from ipygpu.frameworks.torch import memory as torch
from ipygpu.system.introspection import bases, module_of, name_of


class Framework(Protocol):
    TITLE: str
    RETURNS_MEMORY: bool
    """Whether its allocator can give unused memory back to the driver."""

    def kind_of(self, cls: type, name: str) -> Kind | None:
        """If this very class, whose full name is given, is one of its own."""

    def pools(self) -> list[Pool]:
        """Its allocator on each GPU where it has started. This is called often, also from another thread."""

    def empty_cache(self) -> None: ...

    def preallocation(self) -> Setting | None:
        """What would stop it from taking most of a GPU at once, if it does that or is going to."""

    def defragmentation(self, failure: Failure) -> Setting | None:
        """What would help against fragmentation, unless that is in force already."""

    def higher_limit(self) -> Setting | str:
        """How to let it use more of a GPU."""


FRAMEWORKS: dict[str, Framework] = {"tensorflow": tensorflow, "torch": torch, "jax": jax}
# Keras has classes, but its memory is its backend's.
_CLASSIFIERS: tuple[Callable[[type, str], Kind | None], ...] = (
    keras.kind_of,
    *(framework.kind_of for framework in FRAMEWORKS.values()),
)


def kind_of(cls: type) -> Kind | None:
    for base in bases(cls):
        name = f"{module_of(base)}.{name_of(base)}"
        for classify in _CLASSIFIERS:
            if kind := classify(base, name):
                return kind
    return None


def pools() -> list[Pool]:
    found = []
    for framework in FRAMEWORKS.values():
        with suppress(Exception):  # half imported, or its GPU is in an error state
            found += framework.pools()
    return found
