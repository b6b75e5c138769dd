"""Finding a capture on disk, and reading it with no framework installed."""

from __future__ import annotations

import gzip
import os
import re
import stat
import zlib
from pathlib import Path

from ipygpu.display import words
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import Match
from ipygpu.profiling import profilers
from ipygpu.profiling.traces import cell
from ipygpu.profiling.traces.model import Progress, Trace
from ipygpu.system.files import list_folder

_MOST_BYTES = 2**30
_CHUNK_BYTES = 2**24
_GZIP = b"\x1f\x8b"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')
_SUFFIXES = (".xplane.pb", ".pt.trace.json", ".pt.trace.json.gz")
_DEEPEST = 6


def find(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the newest capture under a folder."""
    found = Path(os.path.expanduser(path)).absolute()
    if not os.path.isdir(found):
        # XLA writes a shortened copy for trace viewers beside the capture.
        whole = found.with_name(re.sub(r"\.trace\.json\.gz$", ".xplane.pb", found.name))
        if found.name == cell.FILE and any(name.endswith(_SUFFIXES) for name in list_folder(str(found.parent))):
            return find(found.parent)
        return whole if os.path.isfile(found) and os.path.isfile(whole) else found
    files = []
    for folder, folders, names in os.walk(found):
        is_deepest = len(Path(folder).parts) - len(found.parts) >= _DEEPEST
        folders[:] = [] if is_deepest else [name for name in folders if not name.startswith(".")]
        captures = [name for name in names if name.endswith(_SUFFIXES)]
        files += [Path(folder, name) for name in captures or names if captures or name == cell.FILE]
    newest = max(filter(os.path.isfile, files), key=lambda file: (file.stat().st_mtime_ns, file), default=None)
    if newest is None:
        raise IpygpuError(f"{found} holds no .xplane.pb or .pt.trace.json file. Give the path of the capture's file.")
    return newest


def read(path: Path, progress: Progress = lambda share: None) -> Trace:
    from ipygpu.profiling.traces import kineto, xplane

    try:
        # In a list, so that a reader can free the bytes as soon as it has parsed them.
        content = [_content(path)]
        trace = kineto.read(content, progress) if _JSON.match(content[0]) else xplane.read(content, progress)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise IpygpuError(f"{path} can't be unpacked: it is cut short or damaged.") from None
    except OSError as error:
        raise IpygpuError(f"{path} can't be read: {error.strerror}.") from None
    except MemoryError:
        raise IpygpuError(f"There is too little memory to read {path}.") from None
    except ValueError as error:
        raise IpygpuError(f"{path} {error}.") from None
    trace.framework = _recognise_framework(trace)
    return trace


def _recognise_framework(trace: Trace) -> str | None:
    best_name, best_match = None, Match.NO
    for name, profiler in profilers.backends().items():
        match = profiler.recognise(trace.format, trace.names)
        if match > best_match:
            best_name, best_match = name, match
    return best_name


def _content(path: Path) -> bytes:
    details = path.stat()
    if not stat.S_ISREG(details.st_mode):
        raise ValueError("is not a regular file")
    limit = f"the limit of {words.size(_MOST_BYTES)}. Take a shorter capture, with --steps or --seconds"
    if details.st_size > _MOST_BYTES:
        raise ValueError(f"has {words.size(details.st_size)}, which is past {limit}")
    with path.open("rb") as file:
        is_packed = file.read(2) == _GZIP
        file.seek(0)
        if is_packed:
            # Measured first and kept later, so that a file that unpacks too far never takes the memory.
            with gzip.open(file) as unpacked:
                while unpacked.read(_CHUNK_BYTES):
                    if unpacked.tell() > _MOST_BYTES:
                        raise ValueError(f"unpacks past {limit}")
                size = unpacked.tell()
                unpacked.seek(0)
                content = unpacked.read(size)
        else:
            content = file.read()
    if not content or content.isspace():
        raise ValueError("is empty")
    return content
