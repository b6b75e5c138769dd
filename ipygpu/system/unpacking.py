"""A file's bytes, whether or not gzip packed them, and whichever Unicode its text is in."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

GZIP = b"\x1f\x8b"
MOST_BYTES = 2**30
_CHUNK_BYTES = 2**20


def is_packed(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(GZIP)) == GZIP


def chunks(file: BinaryIO, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """From the start. Unlike the gzip module, it gives all that comes before a cut, and reads in large blocks."""
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16) if is_packed(file) else None
    file.seek(0)
    while data := file.read(size):
        if unpacker is None:
            yield data
            continue
        while data:
            if unpacker.eof:  # another member may follow, after padding
                if not (data := data.lstrip(b"\0")):
                    break
                unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield unpacker.decompress(data, size)
            data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
    if unpacker and not unpacker.eof:
        yield unpacker.flush()
        if not unpacker.eof:
            raise EOFError


def head(file: BinaryIO, size: int) -> bytes:
    """The first `size` bytes, or as many of them as can be unpacked."""
    found = b""
    with suppress(EOFError, zlib.error):
        for chunk in chunks(file, size):
            found += chunk
            if len(found) >= size:
                break
    return found[:size]


def encoding(start: bytes) -> str:
    """Windows PowerShell writes UTF-16. What is not text counts as UTF-8, which leaves it as it is."""
    name = json.detect_encoding(start)
    text = start[:16].decode(name, "replace")
    return name if text.isascii() and "\0" not in text else "utf-8"


def as_utf8(data: bytes, name: str) -> bytes:
    return data if name.startswith("utf-8") else data.decode(name, "replace").encode()
