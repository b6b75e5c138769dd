"""Adding whole lines to a log's file, which another writer, a spreadsheet or a crash may have been at."""

from __future__ import annotations

import codecs
import io
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ipygpu.errors import IpygpuError
from ipygpu.monitor.log.columns import COLUMNS

_HEADER = ",".join(COLUMNS).encode() + b"\n"
_LONGEST_ROW = 2**16
_LOCK_TRIES, _LOCK_PAUSE = 20, 0.01


def append(path: str, lines: bytes) -> None:
    """Raises OSError, or IpygpuError for a file that must be left alone.

    The file is opened for each call, so nothing waits in a buffer, and a file that was moved or replaced is noticed.
    """
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a plain file"
            raise IpygpuError(f"{path} is {kind}. Give the log a file's name, such as gpu.csv.")
    with open(path, "a+b", buffering=0) as file, _locked(file) as is_alone:
        size = file.seek(0, os.SEEK_END)
        if size:
            _check_header(file, path)
            lines = _end_of_torn_line(file, size) + lines
        else:
            lines = codecs.BOM_UTF8 + _HEADER + lines  # without the mark, Excel garbles names that are not ASCII
        try:
            while lines:
                lines = lines[file.write(lines) :]
        except OSError:
            if is_alone:  # a full disk takes part of a row
                file.truncate(size)
            raise


def _check_header(file: io.FileIO, path: str) -> None:
    file.seek(0)
    start = file.read(4096)
    if start.removeprefix(codecs.BOM_UTF8).startswith(_HEADER):
        return
    if b"memory_used_mib" in start.replace(b"\0", b""):
        what = "is a log that another program has saved in its own way, and new rows would not match"
    else:
        what = "exists, and is not a log of ipygpu's"
    raise IpygpuError(f"{path} {what}. It was left as it is. Log to another file.")


def _end_of_torn_line(file: io.FileIO, size: int) -> bytes:
    file.seek(size - 1)
    if file.read(1) == b"\n":
        return b""
    file.seek(max(0, size - _LONGEST_ROW))
    torn = file.read(_LONGEST_ROW).rpartition(b"\n")[2]
    return b'"\n' if torn.count(b'"') % 2 else b"\n"  # an open quote would swallow the rows that follow


@contextmanager
def _locked(file: io.FileIO) -> Iterator[bool]:
    """Says whether it got the lock. Some file systems have none, and a writer that is suspended may hold it."""
    is_locked = False
    for _ in range(_LOCK_TRIES):
        try:
            _set_lock(file, wanted=True)
        except (BlockingIOError, PermissionError):
            time.sleep(_LOCK_PAUSE)
            continue
        except OSError:
            break
        is_locked = True
        break
    try:
        yield is_locked
    finally:
        if is_locked:  # closing would not release it while a forked worker has a copy of the descriptor
            _set_lock(file, wanted=False)


def _set_lock(file: io.FileIO, *, wanted: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(2**40)  # Windows keeps readers from a locked byte, so it is one that no log reaches
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if wanted else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if wanted else fcntl.LOCK_UN)
