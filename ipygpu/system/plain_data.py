"""Dataclasses from the plain data that JSON holds."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from enum import Enum
from typing import Any

_hints = functools.cache(typing.get_type_hints)
_ACCEPTED: dict[Any, tuple[type, ...]] = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}


def build(kind: Any, value: Any, *, strict: bool = False) -> Any:
    """Unknown keys are passed over. With `strict`, a string or a number of the wrong type raises TypeError."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else build(arguments[0], value, strict=strict)
    if origin in (tuple, list):
        return origin(build(arguments[0], member, strict=strict) for member in value)
    if origin is dict:
        return {key: build(arguments[1], member, strict=strict) for key, member in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return kind(
            **{name: build(hints[name], member, strict=strict) for name, member in value.items() if name in hints}
        )
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    if strict and type(value) not in _ACCEPTED[kind]:
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value
