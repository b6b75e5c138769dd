"""Reads classes and instances past whatever their authors, or their metaclasses, have overridden."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

_TYPE = vars(type)


def bases(cls: type) -> tuple[type, ...]:
    return _TYPE["__mro__"].__get__(cls)  # type: ignore[no-any-return]


def members(cls: type) -> Mapping[str, Any]:
    return _TYPE["__dict__"].__get__(cls)  # type: ignore[no-any-return]


def name_of(cls: type) -> str:
    return _TYPE["__name__"].__get__(cls)  # type: ignore[no-any-return]


def module_of(cls: type) -> str:
    with suppress(AttributeError):
        if type(module := _TYPE["__module__"].__get__(cls)) is str:
            return module
    return ""


def full_name_of(cls: type) -> str:
    return f"{module_of(cls)}.{name_of(cls)}"


def is_a(value: object, cls: type) -> bool:
    """`isinstance` would ask the object for its `__class__`. `cls` is a built-in class."""
    return issubclass(type(value), cls)


def is_empty(value: Any) -> bool:
    """Whether it is a list, dictionary or set with nothing in it."""
    for cls in (dict, list, set):
        if issubclass(type(value), cls):
            return not cls.__len__(value)
    return False


def attributes(value: object) -> dict[str, Any]:
    """The instance's own dictionary, or an empty one."""
    for base in bases(type(value)):
        slot = members(base).get("__dict__")
        if type(slot) is GetSetDescriptorType or type(slot) is MemberDescriptorType:
            with suppress(Exception):
                if type(found := slot.__get__(value)) is dict:
                    return found
    return {}


def peek(module: str, *names: str) -> object:
    """An attribute of a module that is already imported, read without running a property or a lazy import."""
    value: object = sys.modules.get(module)
    for name in names:
        value = getattr(value, "__dict__", {}).get(name)
    return value
