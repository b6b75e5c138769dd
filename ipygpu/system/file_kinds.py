"""Knowing a file by its first bytes, for when it is not the one that a command wants."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

XPLANE = re.compile(
    rb"\x0a[\x80-\xff]{0,5}[\0-\x7f](\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12.(/host:|/device:|Task Env)", re.DOTALL
)
SQLITE = b"SQLite format 3\0"


class Kind(Enum):
    """Each value follows "is" in a sentence."""

    LFS_POINTER = "a Git LFS pointer"
    ANNEX_POINTER = "a git-annex pointer"
    CHECKPOINT = "a checkpoint from torch.save"
    MEMORY_SNAPSHOT = "a PyTorch memory snapshot"
    PICKLE = "a Python pickle"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    BZIP2 = "a bzip2 archive"
    XZ = "an xz archive"
    ZSTANDARD = "a Zstandard archive"
    SEVEN_ZIP = "a 7z archive"
    RAR = "a RAR archive"
    GZIP = "packed with gzip"
    WEB_PAGE = "a web page"
    EVENT_FILE = "a TensorBoard event file"
    APPLE_DOUBLE = "what macOS notes about another file"
    NSIGHT_COMPUTE = "an Nsight Compute report"
    NSIGHT_SYSTEMS = "an Nsight Systems report"


ARCHIVES = (Kind.ZIP, Kind.TAR, Kind.BZIP2, Kind.XZ, Kind.ZSTANDARD, Kind.SEVEN_ZIP, Kind.RAR)
WRAPPERS = {
    Kind.LFS_POINTER: "is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`",
    Kind.ANNEX_POINTER: "is a git-annex pointer, not the file itself. Fetch that with `git annex get`",
    **{kind: f"is {kind.value}. Unpack it, then open the folder or the file that comes out" for kind in ARCHIVES},
    Kind.GZIP: "was packed with gzip twice. Unpack it once, then open what comes out",
    Kind.APPLE_DOUBLE: "has only what macOS notes about another file. Open that one, whose name lacks the `._`",
}
"""The kinds that hold another file or point to one, with how to get at it. Each text follows the file's name."""

# The first that matches counts: a checkpoint is a zip archive or a pickle too.
_BY_START = tuple(
    (re.compile(pattern, re.DOTALL), kind)
    for pattern, kind in (
        (rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/", Kind.LFS_POINTER),
        (rb"([./]|[\w./]*\.git/)*annex/objects/", Kind.ANNEX_POINTER),
        (rb"PK\x03\x04.{26}[^\0]{0,255}/data\.pkl", Kind.CHECKPOINT),
        (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", Kind.CHECKPOINT),
        (rb"\x80[\x02-\x05](.{0,32}(segments|device_traces)|.{0,96}total_size.*segment_type)", Kind.MEMORY_SNAPSHOT),
        (rb"\x80[\x02-\x05][\x95}\](c]", Kind.PICKLE),
        (rb"PK(\x03\x04|\x05\x06|\x07\x08)", Kind.ZIP),
        (rb".{257}ustar(\x0000|  \0)", Kind.TAR),
        (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", Kind.BZIP2),
        (rb"\xfd7zXZ\0", Kind.XZ),
        (rb"\x28\xb5\x2f\xfd", Kind.ZSTANDARD),
        (rb"7z\xbc\xaf\x27\x1c", Kind.SEVEN_ZIP),
        (rb"Rar!\x1a\x07", Kind.RAR),
        (rb"\x1f\x8b\x08", Kind.GZIP),
        (rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|head)\b", Kind.WEB_PAGE),
        (rb".{12}\x09.{8}\x1a.brain\.Event:", Kind.EVENT_FILE),
        (rb"\0\x05\x16\x07", Kind.APPLE_DOUBLE),
        (rb"NVR\0", Kind.NSIGHT_COMPUTE),
        (rb"NVIDIA Tegra Profiler Report", Kind.NSIGHT_SYSTEMS),
    )
)


def identify(start: bytes) -> Kind | None:
    """`start` is the file's first bytes, unpacked. Nothing in them is run, or unpickled."""
    return next((kind for pattern, kind in _BY_START if pattern.match(start)), None)


def identify_link(path: Path) -> Kind | None:
    """For a link that leads nowhere."""
    with suppress(OSError):
        if "annex/objects/" in Path(os.readlink(path)).as_posix():
            return Kind.ANNEX_POINTER
    return None
