"""What the loaders of Linux and Windows have in common."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from ipygpu.system import elf
from ipygpu.system.files import read_text
from ipygpu.system.linkage import DamagedError, Linkage


@dataclass
class Answer:
    found: dict[str, str] = field(default_factory=dict)
    """Name to file, for the library asked for and all that it would bring in."""
    missing: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """File to the reason that it won't load."""
    too_old: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each file that lacks a version of its symbols: the name of the first file that needs one, and the error."""
    undefined: set[str] = field(default_factory=set)
    """After binding, every symbol that no file defines."""


class Loader(Protocol):
    exact: bool

    def open(self, names: Sequence[str], asker: Linkage | None, loaded: Sequence[str], *, bind: bool = False) -> Answer:
        """What opening `names` from `asker` would do after `loaded`. `bind` checks symbols too."""

    def copies(self, name: str) -> list[str]:
        """Every file of this name along the search that all libraries share, in order."""


def library_path_variable(system: str | None = None) -> str:
    """The variable that lists folders for the loader, on the system of this name, or on this one."""
    is_windows = system == "Windows" if system else sys.platform == "win32"
    return "PATH" if is_windows else "LD_LIBRARY_PATH"


def split_library_path(value: str) -> list[str]:
    """Linux's loader takes both separators, and reads an empty entry as the current folder."""
    return re.split(";" if sys.platform == "win32" else "[:;]", value) if value else []


def is_dll(path: str) -> bool:
    return path.lower().endswith((".dll", ".pyd"))


def read_linkage(path: str) -> Linkage:
    """Raises OSError if the file can't be opened, and DamagedError if it can't be understood."""
    if is_dll(path):
        from ipygpu.system import pe  # pefile is installed only on Windows

        return pe.read(path)
    return elf.read(path)


def soname_of(path: str) -> str:
    """The name that a loaded file answers to."""
    try:
        return (None if is_dll(path) else elf.read(path).soname) or os.path.basename(path)
    except (OSError, DamagedError):
        return os.path.basename(path)


def loaded_by(pid: int) -> tuple[str, ...]:
    """The paths of the shared libraries that a process has loaded. Linux and Windows tell."""
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error, OSError):
            return tuple(filter(is_dll, (region.path for region in psutil.Process(pid).memory_maps())))
    lines = read_text(f"/proc/{pid}/maps").split("\n")
    return tuple(dict.fromkeys(line[line.find("/") :].removesuffix(" (deleted)") for line in lines if ".so" in line))
