"""From a path to the plain data in its file, or to a message that says what the file is instead."""

from __future__ import annotations

import io
import json
import os
import re
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ipygpu.display import words
from ipygpu.errors import IpygpuError
from ipygpu.gpumem.snapshots import plain_pickle
from ipygpu.system import file_kinds, unpacking
from ipygpu.system.file_kinds import Kind

NOT_A_SNAPSHOT = "not a PyTorch memory snapshot. Write one with torch.cuda.memory._dump_snapshot"
_MOST_BYTES = 2**31
_MOST_PACKED = 300
"""How many times its own size a gzip file may unpack to."""
_FIRST_BYTES = 2**10
_MOST_NAMED = 5
_LIMIT = f"the limit of {words.size(_MOST_BYTES)}. Record fewer events, with _record_memory_history(max_entries=100000)"
_OLDEST_PICKLE = re.compile(rb"[(}\]\x82-\x84]|[ci][\w.]+\n[\w.]+\n|P\w+\n")
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_TRACE = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties|distributedInfo|ph)"\s*:')
_CAPTURE = (
    "is a profiler's capture, not a memory snapshot. "
    "Open it with `%gpuprofile PATH`, or with `ipygpu profile PATH` in a terminal"
)
_REASONS = {
    **file_kinds.WRAPPERS,
    Kind.CHECKPOINT: f"is a file from torch.save, such as a checkpoint, and {NOT_A_SNAPSHOT}",
    Kind.WEB_PAGE: "is a web page, not a memory snapshot. If it came from a link, download the raw file instead",
    Kind.NSIGHT_SYSTEMS: _CAPTURE,
}


def find(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the only snapshot in a folder."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise IpygpuError("Give the path of a memory snapshot's file.")
    found = Path(os.path.expanduser(path)).absolute()
    if not os.path.isdir(found):
        return found
    try:
        names = sorted(name for name in os.listdir(found) if _is_snapshot(found / name))
    except OSError as error:
        raise IpygpuError(f"{found} can't be read: {error.strerror}.") from None
    if not names:
        raise IpygpuError(f"{found} is a folder with no memory snapshot in it. Give the path of the snapshot's file.")
    if len(names) > 1:  # they may be ranks, of which the newest is no better than the rest
        named = names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "others"]
        raise IpygpuError(f"{found} has {len(names)} memory snapshots: {words.listing(named)}. Give the path of one.")
    return found / names[0]


def _is_snapshot(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait for its writer
            with path.open("rb", buffering=0) as file:
                return file_kinds.identify(unpacking.head(file, _FIRST_BYTES)) is Kind.MEMORY_SNAPSHOT
    return False


def read(path: Path) -> object:
    """The text of a ValueError follows the file's name in a sentence."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("is not a regular file")
        with path.open("rb") as file:
            start = unpacking.head(file, _FIRST_BYTES)
            start = unpacking.as_utf8(start, unpacking.encoding(start))
            _refuse_other_kinds(start)
            content = _content(file)
    except (EOFError, zlib.error):
        raise ValueError("can't be unpacked: it is cut short or damaged") from None
    except OSError as error:
        link = file_kinds.identify_link(path)
        raise ValueError(_REASONS[link] if link else f"can't be read: {error.strerror}") from None
    if not content or content.isspace():
        raise ValueError("is empty")
    return _from_json(content) if _JSON.match(start) else _from_pickle(content)


def _refuse_other_kinds(start: bytes) -> None:
    kind = file_kinds.identify(start)
    if kind in (Kind.MEMORY_SNAPSHOT, Kind.PICKLE):
        return
    if kind:
        raise ValueError(_REASONS.get(kind, f"is {kind.value}, {NOT_A_SNAPSHOT}"))
    if file_kinds.XPLANE.match(start) or (_JSON.match(start) and _TRACE.search(start)):
        raise ValueError(_CAPTURE)
    if start.startswith(file_kinds.SQLITE):
        raise ValueError("is a database, not a memory snapshot. If Nsight Systems made it, use `ipygpu profile PATH`")


def _content(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if size > _MOST_BYTES:
        raise ValueError(f"has {words.size(size)}, which is past {_LIMIT}")
    if not unpacking.is_packed(file):
        file.seek(0)
        return file.read(size)
    unpacked = 0  # it is measured first, so that a file past the limit takes no memory
    for chunk in unpacking.chunks(file):
        unpacked += len(chunk)
        if unpacked > _MOST_BYTES:
            raise ValueError(f"unpacks past {_LIMIT}")
        if unpacked > _MOST_PACKED * size:
            raise ValueError(f"unpacks to over {_MOST_PACKED} times its size. If you trust it, unpack it yourself")
    content = io.BytesIO()
    content.writelines(unpacking.chunks(file))
    return content.getvalue()


def _from_json(content: bytes) -> object:
    if b'"traceEvents"' in content:  # other keys may come first, and be long
        raise ValueError(_CAPTURE)
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("is JSON that is cut short or damaged") from None


def _from_pickle(content: bytes) -> object:
    has_header = re.match(rb"\x80[\x02-\x05]", content)
    # The oldest pickles are text with no header, and most other text begins as one of them could.
    if not has_header and not (_OLDEST_PICKLE.match(content) and content[-8:].rstrip().endswith(b".")):
        raise ValueError(f"is {NOT_A_SNAPSHOT}")
    try:
        data, end = plain_pickle.load(content)
    except plain_pickle.NotPlainError as effect:
        raise ValueError(
            f"was refused, because loading it would {effect}. "
            "A memory snapshot has only plain data, and nothing in this file was run"
        ) from None
    except (EOFError, ValueError) as error:
        if not has_header:
            raise ValueError(f"is {NOT_A_SNAPSHOT}") from None
        fault = "cut short" if isinstance(error, EOFError) else "damaged"
        raise ValueError(f"is {fault}. Copy it again, or write a new snapshot") from None
    if content.startswith(b"\x80", end):
        raise ValueError("has several pickles, one after another. Write each snapshot to a file of its own")
    return data
