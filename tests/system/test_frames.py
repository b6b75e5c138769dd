"""Reading a failed frame. The errors are real, and each object here would record being asked for anything."""

import ast
import sys
from collections import namedtuple
from dataclasses import dataclass

import pytest

from ipygpu.system import contents
from ipygpu.system.frames import frames_of

TARGET = object()
shadowed = TARGET


def parts(value):
    return [*contents.fields(value), *contents.items(value)]


def last_frame(function, *arguments):
    with pytest.raises((TypeError, UnboundLocalError)) as caught:
        function(*arguments)
    return frames_of(caught.value, parts)[-1]


def value_of(expression, holder):
    def fail(holder, key="a"):
        return holder + None

    path = last_frame(fail, holder).resolve(ast.parse(expression, mode="eval").body)
    return path[-1].value if path else None


@dataclass(slots=True)
class Slotted:
    a: object


@pytest.mark.parametrize(
    ("expression", "holder"),
    [
        ("holder['a'][0]", {"a": [TARGET]}),
        ("holder[key]", {"a": TARGET}),
        ("holder.a", namedtuple("Pair", "a")(TARGET)),
        ("holder.a", Slotted(TARGET)),
        ("TARGET", None),
    ],
)
def test_plain_containers_are_followed(expression, holder):
    assert value_of(expression, holder) is TARGET


@pytest.mark.parametrize("member", ["__getattribute__", "__getitem__", "a"])
def test_what_a_class_has_overridden_is_unknown_and_is_not_run(member):
    ran = []
    holder = type("Holder", (dict,), {})(a=TARGET)
    holder.a = TARGET
    setattr(type(holder), member, property(ran.append) if member == "a" else lambda *_: ran.append(member))
    assert value_of("holder['a']" if member == "__getitem__" else "holder.a", holder) is None
    assert ran == []


def test_an_unset_local_is_not_taken_for_the_global_of_its_name():
    def fail():
        shadowed += 1  # noqa: F823, F841 - this is the error

    assert last_frame(fail).resolve(ast.Name("shadowed")) == ()


def test_the_operation_that_failed_is_told_from_others_on_its_line():
    def alone(batch):
        return batch["a"] + None

    def among_others(a):
        return (a + 1) * (a + None) * (a + 2)

    assert ast.unparse(last_frame(alone, {"a": 1}).operation) == "batch['a'] + None"
    operation = last_frame(among_others, 1).operation
    assert ast.unparse(operation) == "a + None" if sys.version_info >= (3, 11) else operation is None
