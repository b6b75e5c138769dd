"""Reads and writes the part of a 64-bit ELF file that the loader's search depends on.

pyelftools takes 400 ms on a framework's largest library, where this takes under one.
"""

from __future__ import annotations

import functools
import mmap
import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from ipygpu.system.linkage import DamagedError, Linkage

_IDENT = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<I20xQQ")  # its name, its place and its size
_WORD = struct.Struct("<I")
_ENTRY = struct.Struct("<qQ")
_LOAD, _DYNAMIC, _INTERP, _GNU_STACK = 1, 2, 3, 0x6474E551
_NEEDED, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME, _RPATH, _RUNPATH = 1, 5, 6, 10, 11, 14, 15, 29
_GNU_HASH, _WEAK = 0x6FFFFEF5, 2
_SHARED_OBJECT, _READ_WRITE, _SYMBOL_SIZE = 3, 6, 24


class _Image:
    """The dynamic section of a mapped file."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        _, _, self.machine, _, _, table, _, _, _, stride, count, *_ = _HEADER.unpack_from(data)
        segments = [_SEGMENT.unpack_from(data, table + index * stride) for index in range(count)]
        self.loads = [(at, address, size) for kind, _, at, address, _, size, *_ in segments if kind == _LOAD]
        if any(at + size > len(data) for at, _, size in self.loads):
            raise DamagedError("the file is cut short")
        self.spans = {kind: (at, size) for kind, _, at, _, _, size, *_ in segments}
        start, size = self.spans.get(_DYNAMIC, (0, 0))
        self.entries = list(_ENTRY.iter_unpack(data[start : start + size - size % _ENTRY.size]))

    def values(self, wanted: int) -> list[int]:
        return [value for tag, value in self.entries if tag == wanted]

    def table(self, tag: int) -> int:
        """Where in the file the table with this tag starts."""
        wanted = self.values(tag)[0]
        return int(next(at + wanted - address for at, address, size in self.loads if 0 <= wanted - address < size))

    def string(self, at: int) -> str:
        return os.fsdecode(self.data[at : self.data.find(b"\0", at)])

    def strings(self, tag: int) -> list[str]:
        return [self.string(self.table(_STRTAB) + value) for value in self.values(tag)]

    def section(self, name: bytes) -> tuple[int, int] | None:
        """Its place and its size."""
        *_, table, _, _, _, _, stride, count, names_index = _HEADER.unpack_from(self.data)
        _, names, size = _SECTION.unpack_from(self.data, table + names_index * stride)
        wanted = self.data.find(name + b"\0", names, names + size) - names
        sections = (_SECTION.unpack_from(self.data, table + index * stride) for index in range(count))
        return next(((at, size) for label, at, size in sections if label == wanted), None) if wanted >= 0 else None

    def lacking(self, hashes: Mapping[bytes, int]) -> Iterator[bytes]:
        """The names that it does not define. Its hash table answers without reading its megabytes of names."""
        data, table, symbols, strings = self.data, self.table(_GNU_HASH), self.table(_SYMTAB), self.table(_STRTAB)
        bucket_count, first_defined, filter_words = struct.unpack_from("<III", data, table)
        buckets = table + 16 + filter_words * 8
        chains = buckets + (bucket_count - first_defined) * 4
        for name, value in hashes.items():
            (index,) = _WORD.unpack_from(data, buckets + value % bucket_count * 4)
            while index:
                (entry,) = _WORD.unpack_from(data, chains + index * 4)
                if entry | 1 == value | 1:
                    at = strings + _WORD.unpack_from(data, symbols + index * _SYMBOL_SIZE)[0]
                    if data[at : at + len(name) + 1] == name + b"\0":
                        break
                index = 0 if entry & 1 else index + 1  # the lowest bit marks the end of a chain
            else:
                yield name


@contextmanager
def _opened(path: str) -> Iterator[_Image]:
    with open(path, "rb", buffering=0) as file:
        if file.read(len(_IDENT)) != _IDENT:
            raise DamagedError("not a 64-bit ELF library")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                yield _Image(data)
            except (struct.error, StopIteration, IndexError, OverflowError, ValueError, ZeroDivisionError):
                raise DamagedError("its headers are corrupt") from None


def read(path: str) -> Linkage:
    """Raises OSError if the file can't be opened, and DamagedError if it can't be understood."""
    status = os.stat(path)
    absolute = path if os.path.isabs(path) else os.path.abspath(path)
    return _read(absolute, status.st_ino, status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=1024)
def _read(path: str, *_version: int) -> Linkage:
    with _opened(path) as image:
        runpath, rpath = image.strings(_RUNPATH), image.strings(_RPATH)
        folders = dict.fromkeys(folder for value in runpath or rpath for folder in value.split(":"))
        origin = os.path.dirname(path)
        return Linkage(
            machine=image.machine,
            loader=image.string(image.spans[_INTERP][0]) if _INTERP in image.spans else None,
            soname=next(iter(image.strings(_SONAME)), None),
            needed=tuple(image.strings(_NEEDED)),
            folders=tuple(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin) for folder in folders),
            is_rpath=not runpath,
        )


def is_elf(path: str) -> bool:
    """Whether it begins as a 64-bit ELF file does."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(_IDENT)) == _IDENT
    return False


def constants_start(path: str) -> int | None:
    """Where in the file its strings and other constants begin: the section `.rodata`."""
    with _opened(path) as image:
        return (image.section(b".rodata") or (None,))[0]


def has_gpu_code(path: str) -> bool:
    """Whether NVIDIA's compiler has put kernels into it."""
    with _opened(path) as image:
        return bool(image.section(b".nv_fatbin"))


def has_constant(path: str, text: bytes) -> bool:
    with _opened(path) as image:
        start, size = image.section(b".rodata") or (0, 0)
        return image.data.find(text, start, start + size) >= 0


def undefined(path: str, providers: Sequence[str], pattern: re.Pattern[bytes]) -> list[str]:
    """The symbols that `path` needs, that match `pattern`, and that no provider is seen to define."""
    wanted = {name: _gnu_hash(name) for name in _imports(path) if pattern.match(name)}
    for provider in providers:
        if not wanted:
            break
        with suppress(OSError, DamagedError), _opened(provider) as image:
            wanted = {name: wanted[name] for name in image.lacking(wanted)}
    return list(map(os.fsdecode, wanted))


def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def may_lack_symbols(path: str, providers: Sequence[str], starts: tuple[bytes, ...]) -> bool:
    """Whether `path` needs a symbol that begins with one of `starts`, and that no provider even names."""
    try:
        names = b"".join(map(_names, providers))
        return any(name + b"\0" not in names for name in _imports(path, starts))
    except (OSError, DamagedError):
        return True


def lost_symbols(path: str, provider: str, other_copy: str) -> list[str]:
    """The symbols that `path` needs and `other_copy` defines, but `provider` does not."""
    try:
        names = _names(provider)
        defined = set(_names(other_copy).split(b"\0")) - set(_imports(other_copy, weak=True))
        lost = defined - set(names.split(b"\0"))
        return [os.fsdecode(name) for name in _imports(path) if name in lost and name + b"\0" not in names]
    except (OSError, DamagedError):
        return []


def _names(path: str) -> bytes:
    with _opened(path) as image:
        start = image.table(_STRTAB)
        return image.data[start : start + image.values(_STRSZ)[0]]


def _imports(path: str, starts: tuple[bytes, ...] = (b"",), *, weak: bool = False) -> list[bytes]:
    with _opened(path) as image:
        # The linker puts imports first, and the hash table says where they end.
        (imports,) = struct.unpack_from("<I", image.data, image.table(_GNU_HASH) + 4)
        data, start, strings = image.data, image.table(_SYMTAB), image.table(_STRTAB)
        symbols = struct.iter_unpack("<IB19x", data[start : start + imports * _SYMBOL_SIZE])
        places = [strings + at for at, kind in symbols if at and (weak or kind >> 4 != _WEAK)]
        return [data[at : data.find(b"\0", at)] for at in places if data[at : at + 16].startswith(starts)]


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
