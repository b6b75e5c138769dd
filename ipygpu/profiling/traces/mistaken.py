"""Files that people take for a capture: what each is, and what to do about it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ipygpu.display import commands


class Mistaken(NamedTuple):
    reason: str
    """It follows the file's name in a sentence."""
    likelihood: int = 0
    """In a folder with no capture, the likeliest of them is the one to explain. At 0, none is."""


_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_ANNEX = Mistaken("is a git-annex pointer, not the file itself. Fetch that with `git annex get`", 3)
_CHECKPOINT = Mistaken(
    "is a checkpoint from torch.save, not a profiler's capture. Record one with %%gpuprofile or torch.profiler"
)


def _archive(kind: str) -> Mistaken:
    return Mistaken(f"is {kind} archive. Unpack it, then open the folder or the file that comes out", 2)


# The first that matches counts: a checkpoint is a zip archive or a pickle too.
_BY_START = tuple(
    (re.compile(pattern, re.DOTALL), mistaken)
    for pattern, mistaken in (
        (
            rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/",
            Mistaken("is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`", 3),
        ),
        (rb"([./]|[\w./]*\.git/)*annex/objects/", _ANNEX),
        (rb"PK\x03\x04.{26}[^\0]{0,255}/data\.pkl", _CHECKPOINT),
        (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", _CHECKPOINT),
        (
            rb"\x80[\x02-\x05].{0,32}(segments|device_traces)",
            Mistaken(
                "is a PyTorch memory snapshot, which has allocations and no timings. "
                "To see it, drop it on https://pytorch.org/memory_viz",
                1,
            ),
        ),
        (rb"\x80[\x02-\x05][\x95}\](c]", Mistaken("is a Python pickle, not a profiler's capture")),
        (rb"PK(\x03\x04|\x05\x06|\x07\x08)", _archive("a zip")),
        (rb".{257}ustar(\x0000|  \0)", _archive("a tar")),
        (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", _archive("a bzip2")),
        (rb"\xfd7zXZ\0", _archive("an xz")),
        (rb"\x28\xb5\x2f\xfd", _archive("a Zstandard")),
        (rb"7z\xbc\xaf\x27\x1c", _archive("a 7z")),
        (rb"Rar!\x1a\x07", _archive("a RAR")),
        (rb"\x1f\x8b\x08", Mistaken("was packed with gzip twice. Unpack it once, then open what comes out", 2)),
        (
            rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|head)\b",
            Mistaken("is a web page, not a capture. If it came from a link, download the raw file instead"),
        ),
        (
            rb".{12}\x09.{8}\x1a.brain\.Event:",
            Mistaken(
                "is a TensorBoard event file, which has summaries and no capture. "
                "Open its folder instead: captures are kept under plugins/profile"
            ),
        ),
        (
            rb"\0\x05\x16\x07",
            Mistaken("has only what macOS notes about another file. Open that one, whose name lacks the `._`"),
        ),
        (
            rb"NVR\0",
            Mistaken("is an Nsight Compute report, which has no timeline. Open it in Nsight Compute", 1),
        ),
    )
)


def identify(path: Path, start: bytes) -> Mistaken | None:
    """`start` is the file's first bytes, unpacked. Nothing in them is run, or unpickled."""
    for pattern, mistaken in _BY_START:
        if pattern.match(start):
            return mistaken
    if start.startswith(b"NVIDIA Tegra Profiler Report") or path.name.endswith(_REPORT_SUFFIXES):
        words = ("nsys", "export", "--type", "sqlite", "--output", str(path.with_suffix(".sqlite")), str(path))
        export = commands.command(words, "cmd" if os.name == "nt" else "sh")
        return Mistaken(f"is an Nsight Systems report. Export it with `{export}`, then open the .sqlite file", 4)
    return None


def identify_link(path: Path) -> Mistaken | None:
    """For a link that leads nowhere."""
    with suppress(OSError):
        if "annex/objects/" in Path(os.readlink(path)).as_posix():
            return _ANNEX
    return None
