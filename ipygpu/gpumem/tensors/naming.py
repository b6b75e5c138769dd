"""Writes the path from a root to a tensor much as the user would type it. No `repr` of the user's runs."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from types import CellType, FrameType, FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

from ipygpu.frameworks.base.memory import Kind
from ipygpu.system.introspection import attributes, bases, is_a, members, name_of

_END_STEPS = 8
"""A very long path is cut down to this many steps at each end."""
_KEY_LENGTH = 40
_UNNAMED = ".…"

Chain = Sequence[tuple[object, Kind | None]]
"""From a root's object to the object that is to be named."""


class Name(NamedTuple):
    path: str
    function: str | None = None
    """For what a frame of a traceback holds, that frame's function. The path then starts at one of its variables."""
    frame: int | None = None
    """That frame's `id`."""

    def __str__(self) -> str:
        return f"{self.path} in {self.function}" if self.function else self.path


def name_by_chain(root: str, chain: Chain) -> Name:
    for position in range(len(chain) - 2, 0, -1):
        frame = chain[position][0]
        if type(frame) is FrameType and type(chain[position - 1][0]) is TracebackType:
            return Name(_local_path(frame, chain[position + 1 :]), frame.f_code.co_name, id(frame))
    return Name(_path(root, chain))


def _local_path(frame: FrameType, chain: Chain) -> str:
    # A closure's cell may come first or, before Python 3.13, the dictionary that `f_locals` has left behind.
    for start, (value, _) in enumerate(chain[:2]):
        for name, local in list(frame.f_locals.items()):
            if local is value and type(name) is str and name.isidentifier():
                return _path(name, chain[start:])
    return "a value"


def _path(root: str, chain: Chain) -> str:
    if len(chain) > 2 * _END_STEPS:
        return _path(_path(root, chain[:_END_STEPS]) + _UNNAMED, chain[-_END_STEPS:])
    text = root
    for position, (value, kind) in enumerate(chain):
        if kind and kind.role == "graph":
            return text
        if kind and kind.title and position and (title := kind.title(value)):
            text = title
        if position + 1 < len(chain):
            step = _step(chain[position - 1][0] if position else None, value, kind, chain[position + 1][0])
            if not (step == _UNNAMED and text.endswith(_UNNAMED)):
                text += step
    return text


def _step(grandparent: object, parent: Any, kind: Kind | None, child: object) -> str:
    with suppress(Exception):  # another thread may have changed it since
        if kind and kind.parts:
            return next(label for label, part in kind.parts(parent) if part is child)
        if type(parent) is CellType or type(parent) is FrameType or child is attributes(parent):
            return ""
        if type(parent) is FunctionType:
            return _attribute(zip(parent.__code__.co_freevars, parent.__closure__ or (), strict=True), child)
        if parent is attributes(grandparent):
            return _attribute(parent.items(), child)
        return _item(parent, child) or _attribute(_fields(parent), child)
    return _UNNAMED


def _position(values: Iterable[object], child: object) -> int | None:
    with suppress(ValueError):
        return operator.indexOf(map(id, values), id(child))
    return None


def _item(parent: Any, child: object) -> str | None:
    if is_a(parent, dict) and (index := _position(dict.values(parent), child)) is not None:
        return f"[{_key(next(islice(dict.keys(parent), index, None)))}]"
    for cls in (list, tuple, deque):
        if is_a(parent, cls) and (index := _position(cls.__iter__(parent), child)) is not None:
            names = next(filter(None, (_named_fields(base) for base in bases(type(parent)))), ())
            return f".{names[index]}" if names else f"[{index}]"
    return None


def _named_fields(cls: type) -> tuple[str, ...]:
    names = members(cls).get("_fields")
    return names if type(names) is tuple and all(type(name) is str for name in names) else ()


def _key(key: object) -> str:
    if type(key) is str:
        return repr(key if len(key) <= _KEY_LENGTH else key[:_KEY_LENGTH] + "…")
    is_plain = any(type(key) is cls for cls in (int, bool, float, type(None)))
    return repr(key)[:_KEY_LENGTH] if is_plain else f"<{name_of(type(key))}>"


def _fields(parent: Any) -> Iterable[tuple[object, object]]:
    yield from (members(parent) if is_a(parent, type) else attributes(parent)).items()
    for base in bases(type(parent)):
        for name, slot in members(base).items():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # an empty slot
                    yield name, slot.__get__(parent)


def _attribute(fields: Iterable[tuple[object, object]], child: object) -> str:
    return next((f".{name}" for name, value in fields if value is child and type(name) is str), _UNNAMED)
