"""Helpers for the framework files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ipygpu.facts import Package, Variables
from ipygpu.system.files import read_text


@dataclass(frozen=True)
class XlaSearch:
    preferred: str | None
    roots: tuple[str, ...]
    skips_bad_ptxas: bool = True
    """Older releases take the first ptxas that they find, usable or not."""


def xla_data_dir(variables: Variables) -> str | None:
    flags = re.findall(r"""--xla_gpu_cuda_data_dir=("[^"]*"|'[^']*'|\S*)""", variables.get("XLA_FLAGS", ""))
    return flags[-1].strip("\"'") if flags else None


def first_match(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def owners(location: str, marker: str, packages: Sequence[Package], names: Collection[str]) -> tuple[Package, ...]:
    """The distributions that wrote the package at `location`, with the one whose `marker` file survives first."""
    site, folder = os.path.split(location)
    beside = [found for found in packages if found.name in names and os.path.dirname(found.metadata) == site]
    if len(beside) < 2:
        return tuple(beside)
    pattern = rf"^{re.escape(f'{folder}/{marker}')},[^,]*,(\d+)"
    sizes = {found: first_match(pattern, read_text(found.metadata, "RECORD")) for found in beside}
    path = os.path.join(location, marker)
    on_disk = str(os.path.getsize(path)) if os.path.exists(path) else None
    claimants = [found for found in beside if sizes[found]] or beside[:1]
    return tuple(sorted(claimants, key=lambda found: sizes[found] != on_disk))
