"""Finds the tensors that the failing operation was given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType

from ipygpu.frameworks.torch import objects
from ipygpu.system import contents
from ipygpu.system.frames import Frame, Operation, Path, frames_of

# A tensor's methods and attributes whose result has the same device and dtype.
_RESHAPING = (
    *("T", "mT", "t", "data", "detach", "clone", "contiguous", "view", "reshape", "flatten"),
    *("squeeze", "unsqueeze", "permute", "transpose", "expand", "repeat"),
)
_CASTING = ("float", "double", "half", "bfloat16", "long", "int", "bool")


@dataclass(frozen=True)
class Trait:
    """What two tensors disagree on."""

    read: Callable[[object], str]
    survives_arithmetic: bool
    """Whether `x.float()` and `x / 255` have it as `x` does."""


DEVICE = Trait(objects.device_of, survives_arithmetic=True)
DTYPE = Trait(objects.dtype_of, survives_arithmetic=False)


@dataclass
class Operands:
    """What one frame's operation was given."""

    frame: Frame
    tensors: list[object] = field(default_factory=list)
    weights: list[object] = field(default_factory=list)
    """Those of the layer that was called."""
    packed: list[object] = field(default_factory=list)
    """The tensors that it was given inside a tuple or a list."""
    unknown: list[ast.expr] = field(default_factory=list)
    """The expressions whose value only running them would tell."""


def failing_frames(error: BaseException) -> list[Frame]:
    """Outermost first. There are none for an error that PyTorch passed on from another thread or process."""
    frames = frames_of(error, objects.parts)
    return [] if frames and (frames[-1].package, frames[-1].function) == ("torch", "reraise") else frames


def around_failure(frames: Sequence[Frame], trait: Trait) -> list[Operands]:
    """Innermost first, for each of PyTorch's own frames and for their caller.

    Further out, a call's arguments prove nothing, because the function may have moved them or left them unused.
    """
    found = []
    for frame in reversed(frames):
        operation = frame.operation
        if operation and (frame is not frames[-1] or _is_tensor_operation(frame, operation)):
            found.append(_read(frame, operation, trait))
        if frame.package != "torch":
            break
    return found


def given_to(frame: Frame, operation: Operation) -> list[ast.expr]:
    """Its operands, after the layer that it calls or the object whose method it calls."""
    given = frame.operands(operation)
    if isinstance(operation, ast.Call):
        callee = operation.func
        is_method = isinstance(callee, ast.Attribute) and not frame.resolve(callee)
        given.insert(0, callee.value if isinstance(callee, ast.Attribute) and is_method else callee)
    return given


def source_of(frame: Frame, node: ast.expr, trait: Trait) -> Path:
    """The way to the value or, for an expression such as `x[0].T`, to the tensor from which it has the trait."""
    if path := frame.resolve(node):
        return path
    methods = _RESHAPING + _CASTING if trait.survives_arithmetic else _RESHAPING
    match node:
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) | ast.Attribute(value=inner, attr=name):
            is_kept = name in methods
        case ast.Subscript(value=inner):
            is_kept = True
        case ast.BinOp(left=inner, right=ast.Constant()) | ast.BinOp(left=ast.Constant(), right=inner):
            is_kept = trait.survives_arithmetic
        case _:
            return ()
    path = source_of(frame, inner, trait) if is_kept else ()
    return path if path and objects.is_tensor(path[-1].value) and objects.is_of_torch(path[-1].value) else ()


def _is_tensor_operation(frame: Frame, operation: Operation) -> bool:
    """A compiled function of the user's also leaves no frame, and may do anything with its arguments."""
    if not isinstance(operation, ast.Call) or frame.package == "torch":
        return True
    if path := frame.resolve(operation.func):
        function = path[-1].value
        return type(function) is BuiltinFunctionType and (function.__module__ or "").partition(".")[0] == "torch"
    return isinstance(operation.func, ast.Attribute) and _is_tensor_method(frame, operation.func)


def _is_tensor_method(frame: Frame, callee: ast.Attribute) -> bool:
    owner = frame.resolve(callee.value)
    return not owner or objects.is_tensor(owner[-1].value)


def _read(frame: Frame, operation: Operation, trait: Trait) -> Operands:
    found = Operands(frame)
    for node in given_to(frame, operation):
        if path := source_of(frame, node, trait):
            value = path[-1].value
            tensors = list(_tensors_in(value))
            found.tensors += tensors
            if not (objects.is_tensor(value) or isinstance(node, ast.Starred)):
                found.packed += tensors
            found.weights += objects.weights(value) if objects.is_model(value) else []
        elif not _is_literal(node):
            found.unknown.append(node)
    return found


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant | ast.Slice)


def _tensors_in(value: object, depth: int = 2) -> Iterator[object]:
    if objects.is_tensor(value):
        yield value
    elif depth:
        for part in contents.items(value):
            yield from _tensors_in(part.value, depth - 1)
