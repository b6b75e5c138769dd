"""The names of kernels and operations, made short enough to read."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ipygpu.display import words


def short_name(name: str) -> str:
    """Kernels' names run to thousands of characters, mostly of template arguments."""
    name = re.sub(r"^void |\(anonymous namespace\)::", "", name[:400])
    name = re.sub(r"^(\w+):\1$", r"\1", name)  # XPlane's "name:type", where they are the same
    return words.shortened(name, 72)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """For names that are shown together."""
    return {name: short_name(name) for name in names}
