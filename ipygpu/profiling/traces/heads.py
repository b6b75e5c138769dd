"""Knowing a capture, and whose it is, from as little of its file as will do."""

from __future__ import annotations

import functools
import os
import re
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from ipygpu.system import unpacking
from ipygpu.system.file_kinds import SQLITE, XPLANE

JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')
FIRST_BYTES = 2**10
_HEAD_BYTES = 2**16
_LONGEST_HEAD = 2**22  # a large job lists every rank of every process group before its first event
_QUICK_TO_UNPACK = 2**17
_MOST_RANKS = 2**20
_YEAR_2015 = 1.42e9
_KINETO_FIELD = re.compile(rb'"(traceEvents|deviceProperties|distributedInfo)"\s*:')
_KINETO_EVENT = re.compile(
    rb'"cat"\s*:\s*"(cpu_op|Operator|user_annotation|python_function|cuda_runtime|Runtime|[Kk]ernel|gpu_mem\w+|Trace)"'
)
_TIME = re.compile(rb'"ts"\s*:\s*([1-9]\d{0,18}(?:\.\d+)?(?:[eE]\+?\d\d?)?)\s*[,}]')
_STEP = re.compile(rb'"ProfilerStep#(\d{1,18})"')
_HOST = re.compile(rb'"host_name"\s*:\s*"([^"]+)"')
_HOST_IN_NAME = re.compile(r"(.+)_(\d+)\.\d{13,}\.pt\.trace\.json")  # as tensorboard_trace_handler names a file


class Format(Enum):
    KINETO = auto()
    XPLANE = auto()
    NSIGHT = auto()


def format_of(file: BinaryIO, start: bytes) -> Format | None:
    """`start` is the file's first bytes, unpacked. Any SQLite file passes for Nsight's."""
    if start.startswith(SQLITE):
        return Format.NSIGHT
    if XPLANE.match(start):
        return Format.XPLANE
    if not JSON.match(unpacking.as_utf8(start, unpacking.encoding(start))):
        return None
    head = _text(file, _HEAD_BYTES)
    has_header = b'"schemaVersion"' in head or b'"distributedInfo"' in head
    is_kineto = (has_header and _KINETO_FIELD.search(head)) or (b'"ph"' in head and _KINETO_EVENT.search(head))
    return Format.KINETO if is_kineto else None


def _text(file: BinaryIO, size: int) -> bytes:
    head = unpacking.head(file, size)
    return unpacking.as_utf8(head, unpacking.encoding(head))


def _whole_number(name: bytes, text: bytes) -> int | None:
    found = re.search(rb'"%b"\s*:\s*(\d{1,19})(?!\d)' % name, text)
    return int(found[1]) if found else None


class KinetoHead:
    """Times are in seconds. What needs more than the file's head is read only when it is asked for."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.rank: int | None = None
        self.world_size: int | None = None
        self.base: float | None = None
        """What the events' times count from. Kineto has written it before them, and after."""
        head = _text(file, _HEAD_BYTES)
        if not (first := _TIME.search(head)):
            first = _TIME.search(head := _text(file, _LONGEST_HEAD))
        self.first = float(first[1]) / 1e6 if first else None
        """The time of the event that is listed first, which is seldom the earliest."""
        self.is_slow_to_finish = unpacking.is_packed(file) and file.seek(0, os.SEEK_END) > _QUICK_TO_UNPACK
        self._encoding = unpacking.encoding(unpacking.head(file, FIRST_BYTES))
        self._last: float | None = None
        self._has_read_tail = False
        self._take_fields(head)
        if self.first and self.first > _YEAR_2015 and self.base is None:
            self.base = 0.0
        self.host: str | None = None
        if host := _HOST.search(head):
            self.host = host[1].decode(errors="replace")
        elif (named := _HOST_IN_NAME.match(path.name)) and int(named[2]) != self.rank:  # not a name such as rank_3
            self.host = named[1]

    def _take_fields(self, text: bytes) -> None:
        if self.rank is None and (info := re.search(rb'"distributedInfo"\s*:\s*\{', text)):
            fields = text[info.end() :]
            self.rank, self.world_size = _whole_number(b"rank", fields), _whole_number(b"world_size", fields)
            if (self.world_size or 0) > _MOST_RANKS:  # it is damaged, and listing who is missing would never end
                self.world_size = None
        if (base := _whole_number(b"baseTimeNanoseconds", text)) is not None:
            self.base = base / 1e9

    def read_tail(self) -> None:
        if self._has_read_tail:
            return
        self._has_read_tail, tail = True, b""
        with suppress(OSError, EOFError, zlib.error), self.path.open("rb") as file:
            if unpacking.is_packed(file):
                size = 0
                for chunk in unpacking.chunks(file):
                    tail, size = (tail + chunk[-_HEAD_BYTES:])[-_HEAD_BYTES:], size + len(chunk)
                    if size > unpacking.MOST_BYTES:
                        return
            else:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _HEAD_BYTES))
                tail = file.read()
        tail = unpacking.as_utf8(tail, self._encoding)
        self._take_fields(tail)
        self._last = max((float(time) / 1e6 for time in _TIME.findall(tail)), default=None)

    @property
    def start(self) -> float:
        return (self.base or 0) + (self.first or 0)

    @property
    def end(self) -> float:
        self.read_tail()
        return max(self.start, (self.base or 0) + (self._last or 0))

    @functools.cached_property
    def step(self) -> int | None:
        """The number of its first step."""
        before, size = b"", 0
        with suppress(OSError, EOFError, zlib.error), self.path.open("rb") as file:
            for chunk in unpacking.chunks(file):
                if found := _STEP.search(before + chunk):
                    return int(found[1])
                before, size = chunk[-64:], size + len(chunk)
                if size > unpacking.MOST_BYTES:
                    break
        return None


@dataclass(frozen=True)
class Session:
    """When Nsight Systems recorded, in seconds since 1970."""

    start: float | None = None
    seconds: float = 0.0


def nsight_session(path: Path) -> Session | None:
    """None for another program's database."""
    import sqlite3

    from ipygpu.profiling.traces.nsight import read_only_address

    session = None
    with (
        suppress(sqlite3.Error, TypeError, ValueError),
        closing(sqlite3.connect(read_only_address(path), uri=True)) as database,
    ):
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if any(name.startswith(("CUPTI_ACTIVITY_KIND_", "TARGET_INFO_")) for name in tables):
            session = Session()
            (start,) = database.execute("SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME").fetchone()
            session = Session(start / 1e9)
            (duration,) = database.execute("SELECT duration FROM ANALYSIS_DETAILS").fetchone()
            session = Session(start / 1e9, duration / 1e9)
    return session


def xplane_start(path: Path) -> float | None:
    """In seconds since 1970. A small plane of its own has it, so the others are stepped over."""
    from google.protobuf.message import DecodeError

    from ipygpu.profiling.traces import xplane_schema as schema

    with suppress(OSError, ValueError, DecodeError), path.open("rb") as file:
        while (start := file.read(16)).startswith(b"\x0a"):
            length = re.match(rb"[\x80-\xff]{0,5}[\0-\x7f]", start[1:])
            if not length:
                break
            size = 1 + length.end() + sum((byte & 127) << 7 * place for place, byte in enumerate(length[0]))
            file.seek(-len(start), os.SEEK_CUR)
            if size > _HEAD_BYTES:
                file.seek(size, os.SEEK_CUR)
            elif b"Task Environment" in (data := file.read(size)):
                plane = schema.parse(schema.Plane, schema.parse(schema.Space, data).planes[0])
                keys = [entry.key for entry in plane.stat_names if entry.value.name == b"profile_start_time"]
                return next(((stat.unsigned or stat.signed) / 1e9 for stat in plane.stats if stat.id in keys), None)
    return None
