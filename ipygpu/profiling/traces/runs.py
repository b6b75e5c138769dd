"""Finding the files of one run: one for each rank or host."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ipygpu.profiling.traces import files


@dataclass(frozen=True)
class Member:
    path: Path
    rank: int | None = None
    """None if the file is not one of several."""
    host: str | None = None


@dataclass(frozen=True)
class Run:
    members: tuple[Member, ...]
    """In the order of their ranks. There is at least one."""
    world_size: int | None = None


def find(path: str | os.PathLike[str]) -> Run:
    """The file itself, or the newest run under a folder."""
    return Run((Member(files.find(path)),))
