"""A tensor that is on the wrong device, or has the wrong precision, for what was done with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ipygpu.display.words import capitalised
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.torch import objects
from ipygpu.frameworks.torch.notes import conversions, naming
from ipygpu.frameworks.torch.notes.naming import Kind
from ipygpu.frameworks.torch.notes.operands import DEVICE, DTYPE, Trait, around_failure, failing_frames
from ipygpu.frameworks.torch.notes.sides import Side, find_sides
from ipygpu.system import contents
from ipygpu.system.frames import Frame
from ipygpu.system.introspection import attributes, is_a

_CASTS = {"float32": "float()", "float16": "half()", "bfloat16": "bfloat16()"}
_DTYPE_WORDS = {"float": "float32", "half": "float16", **{dtype: dtype for dtype in _CASTS}}


def two_devices(error: BaseException, message: str) -> Finding | None:
    frames = failing_frames(error)
    if finding := _optimizer_state(frames):
        return finding
    if re.search(r"\b(meta|mps|xpu|xla)\b", message):
        return None  # moving is no cure for a tensor that holds no data, or is on another kind of device
    devices = list(dict.fromkeys(re.findall(r"\bcpu\b|cuda:\d+", message)))
    if not any(device != "cpu" for device in devices):  # a convolution's message does not say which GPU
        gpus = [device for device in _values_given(frames, DEVICE) if device.startswith("cuda")]
        devices = ["cpu", gpus[0] if gpus else "cuda"]
    if len(devices) != 2:
        return None
    sides = find_sides(frames, DEVICE, devices)
    on_cpu = [side for side in sides if side.value == "cpu"]
    moving = on_cpu[0] if on_cpu else _the_one_to_change(sides)
    staying = next(side for side in sides if side is not moving)
    title = (
        f"{_subject(moving, 'one')} is {_on(moving.value)} and {_subject(staying, 'another')} is {_on(staying.value)}."
    )
    if moving.tensor is None and moving.name is None:
        fix = Fix(f"Move the one {_on(moving.value)}, or its model, with `.to({staying.value!r})`.")
    else:
        fix = conversions.convert(moving, "Move", f"to({staying.value!r})")
    return _finding("tensors-on-two-devices", title, fix)


def index_elsewhere(error: BaseException, device: str) -> Finding:
    """`device` is that of the tensor that was indexed."""
    frames = failing_frames(error)
    gpus = [other for other in _values_given(frames, DEVICE) if other not in (device, "cpu")]
    indexed, index = find_sides(frames, DEVICE, [device, gpus[0] if gpus else "cuda"])
    place = "on another GPU" if index.value == "cuda" and device != "cpu" else _on(index.value)
    title = f"{indexed.name or 'the indexed tensor'} is {_on(device)} and {index.name or 'its index'} is {place}."
    method = "cpu()" if device == "cpu" else f"to({device!r})"
    if index.name and index.name.kind in (Kind.VALUE, Kind.EXPRESSION):
        return _finding("tensors-on-two-devices", title, conversions.in_place_of(index.name, method))
    return _finding("tensors-on-two-devices", title, Fix(f"Move the index with `.{method}`."))


def two_dtypes(error: BaseException, message: str) -> Finding | None:
    words = re.findall(r"\b(bfloat16|float16|float32|float|half)(?:tensor)?\b", message.lower())
    dtypes = list(dict.fromkeys(_DTYPE_WORDS[word] for word in words))
    if len(dtypes) != 2:
        return None
    frames = failing_frames(error)
    sides = find_sides(frames, DTYPE, sorted(dtypes, key=lambda dtype: dtype == "float32"))
    if {objects.device_of(side.tensor) for side in sides if side.tensor is not None} == {"cpu"}:
        return None
    changing = _the_one_to_change(sides)
    staying = next(side for side in sides if side is not changing)
    title = f"{_subject(changing, 'one')} is {changing.value} and {_subject(staying, 'another')} is {staying.value}."
    if changing.tensor is None and changing.name is None:
        fix = Fix(f"Convert the {changing.value} one, or its model, with `.{_CASTS[staying.value]}`.")
    else:
        fix = conversions.convert(changing, "Convert", _CASTS[staying.value])
    return _finding("precision-mismatch", title, fix)


def to_numpy(error: BaseException, device: str) -> Finding:
    # The nearest of the user's lines is the one to change, so a name from further out is of no use.
    frames = failing_frames(error)
    start = max((position for position, frame in enumerate(frames) if frame.is_users), default=0)
    (side,) = find_sides(frames[start:], DEVICE, [device])
    is_by_numpy = bool(frames) and frames[-1].function == "__array__"
    name = side.name if side.tensor is None else naming.of_value(side.tensor, frames[start:])
    if name is None and not is_by_numpy:  # NumPy also takes a list of tensors, which has no `.cpu()`
        name = side.name if side.name and side.name.kind is Kind.EXPRESSION else None
    subject, fix = str(name or "the tensor"), Fix("Copy it to the CPU first, with `.detach().cpu()`.")
    owner = name.owner if name else None
    if owner and _is_sequence_of_tensors(owner.value) and is_by_numpy:
        subject = f"a tensor in `{owner.name}`"
        copied = f"{owner.name} = [tensor.detach().cpu() for tensor in {owner.name}]"
        fix = Fix("Copy them to the CPU before the failing line:", (copied,))
    elif name:
        fix = conversions.in_place_of(name, "detach().cpu()")
    return _finding("gpu-tensor-to-numpy", f"{subject} is on {device}, and NumPy can read only the CPU's memory.", fix)


def _is_sequence_of_tensors(value: object) -> bool:
    return type(value) is list and all(objects.is_tensor(part.value) for part in contents.items(value))


def _optimizer_state(frames: Sequence[Frame]) -> Finding | None:
    """An optimizer's state stays where the model was when the state was made or loaded."""
    for frame in reversed(frames):
        if frame.package != "torch":
            break
        optimizer = frame.locals.get("self")
        if objects.is_optimizer(optimizer) and (devices := _state_left_behind(optimizer)):
            name = naming.of_value(optimizer, frames)
            title = (
                f"The state of {name or 'the optimizer'} is {_on(devices[0])} and its weights are {_on(devices[1])}."
            )
            fix = Fix("Move the model before you make the optimizer or load its state.")
            if name:
                reloaded = f"{name.code}.load_state_dict({name.code}.state_dict())"
                fix = Fix("Load the state again, which moves it to the weights:", (reloaded,))
            return _finding("tensors-on-two-devices", title, fix)
    return None


def _state_left_behind(optimizer: object) -> tuple[str, str] | None:
    state: Any = attributes(optimizer).get("state")
    for weight, entries in list(dict.items(state)) if is_a(state, dict) else ():
        for _, value in contents.items(entries) if objects.is_tensor(weight) else ():
            # The count of steps is a single number, which is kept on the CPU on purpose.
            is_shaped = objects.is_tensor(value) and objects.read(value, "ndim")
            if is_shaped and objects.device_of(value) != objects.device_of(weight):
                return objects.device_of(value), objects.device_of(weight)
    return None


def _values_given(frames: Sequence[Frame], trait: Trait) -> list[str]:
    return [trait.read(tensor) for given in around_failure(frames, trait) for tensor in given.tensors]


def _the_one_to_change(sides: Sequence[Side]) -> Side:
    """An input is changed to suit the model, unless it came from the model's own earlier layers."""
    for weight, other in (sides, sides[::-1]):
        if weight.is_weight and not other.is_weight:
            name = weight.name
            is_odd_one = name and (name.kind is Kind.UNREGISTERED or (name.is_part_of_model and not other.name))
            return weight if is_odd_one else other
    return next((side for side in sides if side.name and side.name.kind is Kind.UNREGISTERED), sides[0])


def _subject(side: Side, article: str) -> str:
    return str(side.name or ("a layer's weight" if side.is_weight else f"{article} tensor"))


def _on(device: str) -> str:
    return {"cpu": "on the CPU", "cuda": "on a GPU"}.get(device, f"on {device}")


def _finding(code: str, title: str, fix: Fix) -> Finding:
    return Finding(code, "error", capitalised(title), (), fix, "torch")
