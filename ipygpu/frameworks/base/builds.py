"""Helpers for reading a framework's installed files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from ipygpu import frameworks
from ipygpu.facts import Build, Package
from ipygpu.system.files import read_text


def build_title(build: Build) -> str:
    """Such as "PyTorch 2.14.1"."""
    return f"{frameworks.title(build.name)} {build.version or ''}".strip()


def first_match(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def owners(location: str, marker: str, packages: Sequence[Package], names: Collection[str]) -> tuple[Package, ...]:
    """The distributions that wrote the package at `location`, with the one whose `marker` file survives first."""
    site, folder = os.path.split(location)
    beside = [package for package in packages if package.name in names and os.path.dirname(package.metadata) == site]
    if len(beside) < 2:
        return tuple(beside)
    pattern = rf"^{re.escape(f'{folder}/{marker}')},[^,]*,(\d+)"
    sizes = {package: first_match(pattern, read_text(package.metadata, "RECORD")) for package in beside}
    path = os.path.join(location, marker)
    on_disk = str(os.path.getsize(path)) if os.path.exists(path) else None
    claimants = [package for package in beside if sizes[package]] or beside[:1]
    return tuple(sorted(claimants, key=lambda package: sizes[package] != on_disk))
