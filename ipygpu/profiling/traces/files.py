"""Reading a capture, with no framework installed."""

from __future__ import annotations

import io
import os
import stat
import zlib
from pathlib import Path
from typing import BinaryIO

from ipygpu.display import words
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import Match
from ipygpu.profiling import profilers
from ipygpu.profiling.traces import heads, mistaken
from ipygpu.profiling.traces.model import Progress, Trace
from ipygpu.system import file_kinds, unpacking

_KEPT_UNMEASURED = 2**28
_LIMIT = f"the limit of {words.size(unpacking.MOST_BYTES)}. Take a shorter capture, with --steps or --seconds"


def read(path: Path, progress: Progress = lambda share: None) -> Trace:
    try:
        trace = _read(path, progress)
    except (EOFError, zlib.error):
        raise IpygpuError(f"{path} can't be unpacked: it is cut short or damaged.") from None
    except OSError as error:
        link = mistaken.identify_link(path)
        raise IpygpuError(f"{path} {link.reason}." if link else f"{path} can't be read: {error.strerror}.") from None
    except MemoryError:
        raise IpygpuError(f"There is too little memory to read {path}.") from None
    except ValueError as error:
        raise IpygpuError(f"{path} {error}.") from None
    trace.framework = _recognise_framework(trace)
    return trace


def _read(path: Path, progress: Progress) -> Trace:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("is not a regular file")
    with path.open("rb") as file:
        start = unpacking.head(file, heads.FIRST_BYTES)
        encoding = unpacking.encoding(start)
        start = unpacking.as_utf8(start, encoding)
        if start.startswith(file_kinds.SQLITE):
            from ipygpu.profiling.traces import nsight

            if unpacking.is_packed(file):
                raise ValueError("is a database that was packed with gzip. Unpack it, then open the .sqlite file")
            return nsight.read(path, progress)
        if not heads.format_of(file, start) and (other := mistaken.identify(path, start)):
            raise ValueError(other.reason)
        # In a list, so that a reader can free the bytes as soon as it has parsed them.
        content = [unpacking.as_utf8(_content(file), encoding)]
    if not content[0] or content[0].isspace():
        raise ValueError("is empty")
    if heads.JSON.match(content[0]):
        from ipygpu.profiling.traces import kineto

        return kineto.read(content, progress)
    from ipygpu.profiling.traces import xplane

    return xplane.read(content, progress)


def _recognise_framework(trace: Trace) -> str | None:
    best_name, best_match = None, Match.NO
    for name, profiler in profilers.backends().items():
        match = profiler.recognise(trace.format, trace.names)
        if match > best_match:
            best_name, best_match = name, match
    return best_name


def _content(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if size > unpacking.MOST_BYTES:
        raise ValueError(f"has {words.size(size)}, which is past {_LIMIT}")
    if not unpacking.is_packed(file):
        file.seek(0)
        return file.read(size)
    # Only a very large file is unpacked twice. It is measured first, so that one past the limit takes little memory.
    content = _unpack(file, _KEPT_UNMEASURED)
    return content if content is not None else _unpack(file, unpacking.MOST_BYTES) or b""


def _unpack(file: BinaryIO, most_kept: int) -> bytes | None:
    kept, size = io.BytesIO(), 0  # it grows in place, where joining the chunks would take twice the memory
    for chunk in unpacking.chunks(file):
        size += len(chunk)
        if size > unpacking.MOST_BYTES:
            raise ValueError(f"unpacks past {_LIMIT}")
        if size <= most_kept:
            kept.write(chunk)
        else:
            kept.close()
    return None if kept.closed else kept.getvalue()
