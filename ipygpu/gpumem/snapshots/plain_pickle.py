"""Reading a pickle that may hold only plain data.

Python's fast unpickler trusts its input. One index can make it fill gigabytes, and a nested tuple can crash it. So it
gets only a pickle that has nothing but the instructions that a snapshot is written with. Any other goes to Python's
slow unpickler, whose instructions can be taken away one by one.
"""

from __future__ import annotations

import functools
import io
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any, NoReturn

from ipygpu.display import words

_Instruction = Callable[[Any], None]
_DAMAGE = (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_UNFINISHED = re.compile(rb"[hjKMJG\x8c\x95]|\x8a.{0,9}\Z", re.DOTALL)
"""Where a run of ordinary instructions stops at one of these, the file ends inside it."""


class NotPlainError(Exception):
    """Its text follows "loading it would" in a sentence."""


def load(data: bytes) -> tuple[object, int]:
    """The first pickle in `data`, and where it ends. Raises EOFError if it is cut short, and ValueError if damaged."""
    try:
        if end := _end_if_ordinary(data):
            return _Fast(_Whole(data)).load(), end
        file = io.BytesIO(data)
        return _Careful(file).load(), file.tell()
    except (*_DAMAGE, struct.error) as error:
        raise (ValueError if data.endswith(pickle.STOP) else EOFError) from error


@functools.cache
def _ordinary() -> re.Pattern[bytes]:
    """A run of instructions, commonest first. There is no memo index to store at, and no tuple but a pair of ints."""

    def counted(most: int) -> bytes:
        return b"(?:%b)" % b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(most + 1))

    frame = rb"\x95.{8}"
    integer = rb"(?:K.|M..|J....|\x8a(?:%b|\x09.{8}\0))" % counted(8)
    pair = rb"%b(?:%b)?%b(?:%b)?\x86" % (integer, frame, integer, frame)
    choices = (rb"h.", rb"j....", rb"[\x94}\](usaeN\x88\x89]", pair, integer, rb"\x8c" + counted(255), rb"G.{8}", frame)
    # The matcher keeps a record of each repeat, so a run must be short.
    return re.compile(rb"(?:%b){0,1000}" % b"|".join(choices), re.DOTALL)


def _end_if_ordinary(data: bytes) -> int | None:
    if not data.startswith((b"\x80\x04", b"\x80\x05")):
        return None
    match, position = _ordinary().match, 2
    while (run := match(data, position)) and position < len(data):
        if run.end() > position:
            position = run.end()
        elif data.startswith(pickle.BINUNICODE, position):
            position += 5 + int.from_bytes(data[position + 1 : position + 5], "little")
        elif data.startswith((pickle.STOP, pickle.STACK_GLOBAL), position):
            return position + 1  # `find_class` stops the unpickler at the second
        elif _UNFINISHED.match(data, position):
            break
        else:
            return None
    raise EOFError


class _Whole(io.BytesIO):
    """Offers all its bytes at once. Otherwise a frame of the wrong length makes the unpickler skip some.

    It would then run other instructions than the ones that were checked.
    """

    def peek(self, size: int) -> bytes:
        return self.getvalue()[self.tell() :]


class _NoImports:
    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlainError(f"import {words.shortened(f'{module}.{name}', 80)!r}")

    def persistent_load(self, identifier: object) -> NoReturn:
        raise NotPlainError("look up an object by a persistent ID")


class _Fast(_NoImports, pickle.Unpickler):
    pass


def _refusing(effect: str) -> _Instruction:
    def refuse(unpickler: Any) -> None:
        raise NotPlainError(effect)

    return refuse


def _instructions() -> dict[int, _Instruction]:
    standard: dict[int, _Instruction] = dict(pickle._Unpickler.dispatch)

    def as_list(code: bytes) -> _Instruction:
        """A list can't be a key, so nothing that is deep or shared is ever hashed."""

        def build(unpickler: Any) -> None:
            standard[code[0]](unpickler)
            unpickler.stack[-1] = list(unpickler.stack[-1])

        return build

    def bounded(code: bytes) -> _Instruction:
        """Any number of longer integers can share one hash."""

        def build(unpickler: Any) -> None:
            standard[code[0]](unpickler)
            if unpickler.stack[-1].bit_length() > 64:
                raise NotPlainError("make an integer of more than 64 bits")

        return build

    tuples = (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3, pickle.FROZENSET)
    changed = {
        **{code: as_list(code) for code in tuples},
        **{code: bounded(code) for code in (pickle.INT, pickle.LONG, pickle.LONG1, pickle.LONG4)},
        pickle.BYTEARRAY8: standard[pickle.BINBYTES8[0]],  # it would clear the declared length before reading it
        pickle.REDUCE: _refusing("call a function"),
        pickle.BUILD: _refusing("set an object's state"),
        **dict.fromkeys((pickle.OBJ, pickle.NEWOBJ, pickle.NEWOBJ_EX), _refusing("call a class")),
        **dict.fromkeys((pickle.EXT1, pickle.EXT2, pickle.EXT4), _refusing("import an object by an extension code")),
        **dict.fromkeys((pickle.NEXT_BUFFER, pickle.READONLY_BUFFER), _refusing("use a buffer from outside the file")),
    }
    return standard | {code[0]: instruction for code, instruction in changed.items()}


class _Careful(_NoImports, pickle._Unpickler):
    dispatch = _instructions()
