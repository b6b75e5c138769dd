"""Files that people take for a capture: what each is, and what to do about it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ipygpu.display import commands
from ipygpu.system import file_kinds
from ipygpu.system.file_kinds import Kind


class Mistaken(NamedTuple):
    reason: str
    """It follows the file's name in a sentence."""
    likelihood: int = 0
    """In a folder with no capture, the likeliest of them is the one to explain. At 0, none is."""


_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_REASONS = {
    **file_kinds.WRAPPERS,
    Kind.CHECKPOINT: (
        "is a checkpoint from torch.save, not a profiler's capture. Record one with %%gpuprofile or torch.profiler"
    ),
    Kind.MEMORY_SNAPSHOT: (
        "is a PyTorch memory snapshot, not a profiler's capture. "
        "Open it with `%gpumem PATH`, or with `ipygpu memory PATH` in a terminal"
    ),
    Kind.PICKLE: "is a Python pickle, not a profiler's capture",
    Kind.WEB_PAGE: "is a web page, not a capture. If it came from a link, download the raw file instead",
    Kind.EVENT_FILE: (
        "is a TensorBoard event file, which has summaries and no capture. "
        "Open its folder instead: captures are kept under plugins/profile"
    ),
    Kind.NSIGHT_COMPUTE: "is an Nsight Compute report, which has no timeline. Open it in Nsight Compute",
}
_LIKELIHOODS = {
    **dict.fromkeys((Kind.LFS_POINTER, Kind.ANNEX_POINTER), 3),
    **dict.fromkeys((*file_kinds.ARCHIVES, Kind.GZIP), 2),
    **dict.fromkeys((Kind.MEMORY_SNAPSHOT, Kind.NSIGHT_COMPUTE), 1),
}


def identify(path: Path, start: bytes) -> Mistaken | None:
    """`start` is the file's first bytes, unpacked."""
    kind = file_kinds.identify(start)
    if kind is Kind.NSIGHT_SYSTEMS or (kind is None and path.name.endswith(_REPORT_SUFFIXES)):
        words = ("nsys", "export", "--type", "sqlite", "--output", str(path.with_suffix(".sqlite")), str(path))
        export = commands.command(words, "cmd" if os.name == "nt" else "sh")
        return Mistaken(f"is an Nsight Systems report. Export it with `{export}`, then open the .sqlite file", 4)
    return _explained(kind)


def identify_link(path: Path) -> Mistaken | None:
    """For a link that leads nowhere."""
    return _explained(file_kinds.identify_link(path))


def _explained(kind: Kind | None) -> Mistaken | None:
    return Mistaken(_REASONS[kind], _LIKELIHOODS.get(kind, 0)) if kind else None
