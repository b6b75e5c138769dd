"""What `value.name` and `value[key]` would give, where that can be known without running the value's own code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import MemberDescriptorType
from typing import Any, NamedTuple

from ipygpu.system.introspection import attributes, bases, is_a, members, module_of

_MOST_ITEMS = 2000


class Part(NamedTuple):
    label: str
    """As it is written after its owner: `.weight`, `[0]` or `['x']`."""
    value: object


def class_member(cls: type, name: str) -> Any:
    return next((members(base)[name] for base in bases(cls) if name in members(base)), None)


def is_key(value: object) -> bool:
    return type(value) is str or type(value) is int


def items(value: Any) -> Iterator[Part]:
    """The start of a dictionary, list or tuple. A class that has its own `__getitem__` could answer anything."""
    getter = class_member(type(value), "__getitem__")
    pairs: Any = ()
    if is_a(value, dict) and getter is members(dict)["__getitem__"]:
        pairs = dict.items(value)
    for cls in (list, tuple):
        if is_a(value, cls) and getter is members(cls)["__getitem__"]:
            pairs = enumerate(cls.__iter__(value))
    return (Part(f"[{key!r}]", item) for key, item in list(islice(pairs, _MOST_ITEMS)) if is_key(key))


def fields(value: Any) -> Iterator[Part]:
    """The instance's attributes and slots, apart from those that a property hides."""
    cls = type(value)
    if type(class_member(cls, "__getattribute__")) is not type(object.__getattribute__):
        return
    for name, field in list(attributes(value).items()):
        if type(name) is str and class_member(type(class_member(cls, name)), "__set__") is None:
            yield Part(f".{name}", field)
    for base in bases(cls):
        if "__slots__" in members(base):
            yield from _slots(value, base)


def _slots(value: object, base: type) -> Iterator[Part]:
    for name, slot in list(members(base).items()):
        is_of_named_tuple = module_of(type(slot)) in ("_collections", "collections") and is_a(value, tuple)
        if (type(slot) is MemberDescriptorType or is_of_named_tuple) and class_member(type(value), name) is slot:
            with suppress(AttributeError):  # it was never set
                yield Part(f".{name}", slot.__get__(value))
