"""Reads and writes the part of a 64-bit ELF file that the loader's search depends on.

pyelftools takes 400 ms on TensorFlow's library, where this takes under one.
"""

from __future__ import annotations

import mmap
import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

_IDENT = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_ENTRY = struct.Struct("<qQ")
_LOAD, _DYNAMIC, _INTERP, _GNU_STACK = 1, 2, 3, 0x6474E551
_NEEDED, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME, _RPATH, _RUNPATH = 1, 5, 6, 10, 11, 14, 15, 29
_SHARED_OBJECT, _READ_WRITE, _SYMBOL_SIZE = 3, 6, 24


class DamagedError(Exception):
    """The file is not a whole ELF object. The message says how."""


@dataclass(frozen=True)
class Linkage:
    machine: int
    loader: str | None
    soname: str | None
    needed: tuple[str, ...]
    folders: tuple[str, ...]
    """RUNPATH or RPATH, with `$ORIGIN` expanded."""
    is_rpath: bool
    """An RPATH is searched before LD_LIBRARY_PATH, and a RUNPATH after it."""


def read(path: str) -> Linkage:
    """Raises OSError if the file can't be opened, and DamagedError if it can't be understood."""
    with open(path, "rb") as file:
        if file.read(len(_IDENT)) != _IDENT:
            raise DamagedError("not a 64-bit ELF library")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _parse(data, os.path.dirname(os.path.abspath(path)))
            except (struct.error, StopIteration, OverflowError, ValueError):
                raise DamagedError("its headers are corrupt") from None


def _parse(data: mmap.mmap, origin: str) -> Linkage:
    _, _, machine, _, _, table, _, _, _, stride, count, *_ = _HEADER.unpack_from(data)
    segments = [_SEGMENT.unpack_from(data, table + index * stride) for index in range(count)]
    loads = [(offset, address, size) for kind, _, offset, address, _, size, *_ in segments if kind == _LOAD]
    if any(offset + size > len(data) for offset, _, size in loads):
        raise DamagedError("the file is cut short")

    def string(offset: int) -> str:
        return os.fsdecode(data[offset : data.find(b"\0", offset)])

    spans = {kind: (offset, size) for kind, _, offset, _, _, size, *_ in segments}
    start, size = spans.get(_DYNAMIC, (0, 0))
    entries = list(_ENTRY.iter_unpack(data[start : start + size - size % _ENTRY.size]))

    def strings(wanted: int) -> list[str]:
        if not entries:
            return []
        at = next(value for tag, value in entries if tag == _STRTAB)
        base = next(offset + at - address for offset, address, size in loads if 0 <= at - address < size)
        return [string(base + value) for tag, value in entries if tag == wanted]

    runpath, rpath = strings(_RUNPATH), strings(_RPATH)
    folders = dict.fromkeys(folder for path in runpath or rpath for folder in path.split(":"))
    return Linkage(
        machine=machine,
        loader=string(spans[_INTERP][0]) if _INTERP in spans else None,
        soname=next(iter(strings(_SONAME)), None),
        needed=tuple(strings(_NEEDED)),
        folders=tuple(re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, folder) for folder in folders),
        is_rpath=not runpath,
    )


def stub(machine: int, needed: Sequence[str], folders: Sequence[str], *, is_rpath: bool) -> bytes:
    """A library with no code that needs `needed` and searches `folders` for them."""
    named = [(_NEEDED, name) for name in needed]
    if folders:
        named.append((_RPATH if is_rpath else _RUNPATH, ":".join(folders)))
    strings, entries = b"\0", []
    for tag, text in named:
        entries.append((tag, len(strings)))
        strings += os.fsencode(text) + b"\0"

    dynamic_at = _HEADER.size + 3 * _SEGMENT.size
    dynamic_size = (len(entries) + 5) * _ENTRY.size
    symbols_at = dynamic_at + dynamic_size
    strings_at = symbols_at + _SYMBOL_SIZE
    size = strings_at + len(strings)
    entries += [
        (_STRTAB, strings_at),
        (_STRSZ, len(strings)),
        (_SYMTAB, symbols_at),
        (_SYMENT, _SYMBOL_SIZE),
        (0, 0),
    ]
    sizes = (_HEADER.size, _SEGMENT.size, 3, 0, 0, 0)
    return b"".join(
        [
            _HEADER.pack(_IDENT, _SHARED_OBJECT, machine, 1, 0, _HEADER.size, 0, 0, *sizes),
            _SEGMENT.pack(_LOAD, _READ_WRITE, 0, 0, 0, size, size, 0x10000),
            _SEGMENT.pack(_DYNAMIC, _READ_WRITE, *[dynamic_at] * 3, dynamic_size, dynamic_size, 8),
            _SEGMENT.pack(_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
            *(_ENTRY.pack(*entry) for entry in entries),
            bytes(_SYMBOL_SIZE),
            strings,
        ]
    )
