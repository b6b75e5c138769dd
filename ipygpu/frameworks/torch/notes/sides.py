"""The two sides of a mismatch, each with a name where the frames prove one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ipygpu.frameworks.torch import objects
from ipygpu.frameworks.torch.notes import naming
from ipygpu.frameworks.torch.notes.naming import Kind, Name
from ipygpu.frameworks.torch.notes.operands import Operands, Trait, around_failure
from ipygpu.system.frames import Frame


@dataclass(frozen=True)
class Side:
    value: str
    """A device or a dtype."""
    tensor: object = None
    name: Name | None = None

    @property
    def is_weight(self) -> bool:
        in_model = self.name is not None and self.name.kind in (Kind.MODEL, Kind.WEIGHT, Kind.UNREGISTERED)
        return in_model or objects.is_parameter(self.tensor)


def find_sides(frames: Sequence[Frame], trait: Trait, values: Sequence[str]) -> list[Side]:
    """A side for each of the `values` that the error's message gave."""
    around = around_failure(frames, trait)
    sides = [Side(value) for value in values]
    for operands in around:
        found = [Side(value, _tensor_with(operands, trait, value)) for value in values]
        if _known(found) > _known(sides):
            sides = found
    sides = [_named(side, frames, trait) for side in sides]
    caller = around[-1] if around and around[-1].frame.package != "torch" else None
    # Between the layers of a model that is itself mixed, a tensor need not be as the model's input was.
    if caller is None or len(set(map(trait.read, filter(objects.is_parameter, caller.weights)))) > 1:
        return sides
    can_eliminate = caller.frame is frames[-1] or _known(sides) == len(sides)
    if sum(side.name is None and not side.is_weight for side in sides) > 1:
        can_eliminate = False
    # An argument that is a tuple of tensors has no `.to()`.
    packed = {id(tensor) for operands in around if operands is not caller for tensor in operands.packed}
    if any(id(side.tensor) in packed and side.name is None for side in sides):
        can_eliminate = False
    return [
        side if side.name or side.is_weight else _as_given(side, caller, frames, trait, can_eliminate) for side in sides
    ]


def _known(sides: Sequence[Side]) -> int:
    return sum(side.tensor is not None for side in sides)


def _tensor_with(operands: Operands, trait: Trait, value: str) -> object:
    tensors = [tensor for tensor in (*operands.tensors, *operands.weights) if trait.read(tensor) == value]
    shaped = [tensor for tensor in tensors if objects.read(tensor, "ndim")]
    # Most operations take a single number from the CPU, so it is to blame only where nothing else can be.
    is_harmless = value == "cpu" and operands.unknown
    return next(iter(shaped or ([] if is_harmless else tensors)), None)


def _named(side: Side, frames: Sequence[Frame], trait: Trait) -> Side:
    return side if side.tensor is None else replace(side, name=naming.of_tensor(side.tensor, frames, trait))


def _as_given(side: Side, caller: Operands, frames: Sequence[Frame], trait: Trait, can_eliminate: bool) -> Side:
    """For a tensor that no variable holds: the only argument, or the layer, from which it can have come."""
    alike = [tensor for tensor in caller.tensors if trait.read(tensor) == side.value]
    if len(alike) == 1 and not caller.unknown:
        return _named(Side(side.value, alike[0]), frames, trait)
    parameter = next(filter(objects.is_parameter, caller.weights), None)
    if not alike and parameter is not None and trait.read(parameter) == side.value:
        return _named(Side(side.value, parameter), frames, trait)
    if can_eliminate and len(caller.unknown) == 1 and not any(objects.read(tensor, "ndim") for tensor in alike):
        return replace(side, name=naming.of_expression(caller.frame, caller.unknown[0]))
    return side
