"""Gives a tensor the name by which the user knows it, or knows its model."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise
from types import ModuleType

from ipygpu.frameworks.torch import objects
from ipygpu.frameworks.torch.notes.operands import DEVICE, Trait, given_to, source_of
from ipygpu.system.frames import Frame, Path, Step
from ipygpu.system.introspection import is_a

_MOST_OBJECTS = 20_000
_LONGEST_EXPRESSION = 60


class Kind(Enum):
    VALUE = auto()
    """A variable, or an item or attribute of one."""
    EXPRESSION = auto()
    """Code that gave a tensor, such as `torch.ones(3)`."""
    MODEL = auto()
    """A model or a layer, all of whose weights agree."""
    WEIGHT = auto()
    """One weight, in a layer whose others differ."""
    UNREGISTERED = auto()
    """An attribute of a model that the model's `.to()` leaves behind."""


@dataclass(frozen=True)
class Name:
    kind: Kind
    path: Path
    function: str | None = None
    """The function in which the name has this meaning, if it has none in the notebook."""
    is_written: bool = False
    """Whether the failing line has these very words."""

    @property
    def code(self) -> str:
        return self.path[-1].name

    @property
    def owner(self) -> Step | None:
        return self.path[-2] if len(self.path) > 1 else None

    @property
    def is_part_of_model(self) -> bool:
        return any(objects.is_model(step.value) for step in self.path[:-1])

    def __str__(self) -> str:
        return f"`{self.code}` (in `{self.function}`)" if self.function else f"`{self.code}`"


def of_expression(frame: Frame, node: ast.expr) -> Name | None:
    code = ast.unparse(node)
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
        code = f"({code})"  # so that a method can follow it
    elif not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        return None
    if not frame.is_users or len(code) > _LONGEST_EXPRESSION:
        return None
    return Name(Kind.EXPRESSION, (Step(code, None),), is_written=True)


def of_tensor(tensor: object, frames: Sequence[Frame], trait: Trait) -> Name | None:
    """The name must lead to this very tensor, so one that only looks like it is never blamed."""
    users = [frame for frame in frames if frame.is_users]
    found = []
    for frame in users:
        starts = list(_starts(frame, trait))
        if path := _search(starts, tensor):
            is_written = any(path is start for start in starts)
            name = replace(_describe(path, trait, _scope(frame, path)), is_written=is_written)
            if name.kind is Kind.VALUE and frame.is_inside_expression:
                name = replace(name, kind=Kind.EXPRESSION)
            found.append((0 if is_written else len(path), name))
    # A model is best named as the notebook knows it, because that is where it can be moved.
    in_models = [name for _, name in found if name.kind not in (Kind.VALUE, Kind.EXPRESSION)]
    if in_notebook := [name for name in in_models if not name.function]:
        return in_notebook[0]
    if users and (in_models or not found) and (path := _in_a_global_model(users[0], tensor)):
        return _describe(path, trait, None)
    return in_models[0] if in_models else min(found, key=lambda entry: entry[0])[1] if found else None


def of_value(value: object, frames: Sequence[Frame]) -> Name | None:
    """The way to the object itself from a failing line, even where it is a model's weight."""
    for frame in frames:
        starts = list(_starts(frame, DEVICE)) if frame.is_users else []
        if path := _search(starts, value):
            return Name(Kind.VALUE, path, _scope(frame, path), any(path is start for start in starts))
    return None


def _scope(frame: Frame, path: Path) -> str | None:
    is_named_function = frame.function.isidentifier()  # a comprehension has a frame too
    return frame.function if is_named_function and frame.is_local(path[0].name) else None


def _starts(frame: Frame, trait: Trait) -> Iterator[Path]:
    for operation in frame.candidates:
        yield from filter(None, (source_of(frame, node, trait) for node in given_to(frame, operation)))


def _in_a_global_model(frame: Frame, tensor: object) -> Path:
    models = [Step(name, value) for name, value in frame.globals.items() if name[:1] != "_" and objects.is_model(value)]
    # The longest way starts from the whole model, and not from a variable that holds one of its layers.
    return max((_search([(model,)], tensor) for model in models), key=len, default=())


def _search(starts: Sequence[Path], target: object) -> Path:
    """The shortest way from any of them."""
    queue = deque(starts)
    seen: set[int] = set()
    while queue and len(seen) < _MOST_OBJECTS:
        path = queue.popleft()
        name, value = path[-1]
        if value is target:
            return path
        if id(value) not in seen and _may_hold_tensors(value):
            seen.add(id(value))
            parts = [part for part in objects.parts(value) if not _is_internal(value, part.label)]
            if len(queue) < _MOST_OBJECTS:
                queue.extend((*path, Step(name + part.label, part.value)) for part in parts)
    return ()


def _may_hold_tensors(value: object) -> bool:
    is_shared = is_a(value, ModuleType) or is_a(value, type)
    return not (is_shared or objects.is_tensor(value) or objects.is_optimizer(value))


def _is_internal(owner: object, label: str) -> bool:
    if not label.startswith("._"):
        return False
    return not (objects.is_model(owner) and any(part.label == label for part in objects.registered(owner)))


def _describe(path: Path, trait: Trait, function: str | None) -> Name:
    wanted = trait.read(path[-1].value)
    kind = Kind.VALUE
    for length, (owner, step) in enumerate(pairwise(path), 1):
        if not objects.is_model(owner.value):
            continue
        if _values_in(owner.value, trait) == {wanted}:
            return Name(Kind.MODEL, path[:length], function)
        if not any(part.value is step.value for part in objects.registered(owner.value)):
            return Name(Kind.UNREGISTERED, path[: length + 1], function)
        kind = Kind.WEIGHT
    return Name(kind, path, function)


def _values_in(model: object, trait: Trait) -> set[str]:
    # `model.half()` leaves whole numbers, such as a count of batches, as they are.
    return {value for value in map(trait.read, objects.weights(model)) if "int" not in value and value != "bool"}
