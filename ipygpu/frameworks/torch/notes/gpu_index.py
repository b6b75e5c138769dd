"""A GPU's index that is past the last GPU."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator

from ipygpu.display.words import count
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.torch import objects
from ipygpu.nvidia import libcuda
from ipygpu.system.frames import Frame, frames_of
from ipygpu.system.introspection import peek

# The functions whose first argument may be a GPU's index as a plain number.
_TAKE_AN_INDEX = ("cuda", "to", "device", "set_device", "get_device_name", "get_device_properties")


def in_checkpoint(index: int, gpus: int) -> Finding:
    title = f"`torch.load` tried to put a tensor on cuda:{index}, but {_what_exists(gpus)}."
    return _finding(title, Fix("Give `torch.load` this argument:", ("map_location='cuda:0'",)))


def in_code(error: BaseException) -> Finding | None:
    gpus = libcuda.device_count()
    frames = frames_of(error, objects.parts)
    is_torchs = not isinstance(error, AssertionError) or (frames and frames[-1].package == "torch")
    # A list that names a missing GPU is the deeper cause, and the check has a finding for it.
    if not gpus or len(_visible_devices()) > gpus or not is_torchs:
        return None
    asked = [(frame, *request) for frame in reversed(frames) for request in _requests(frame) if request[1] >= gpus]
    names = [name for frame, name, index in asked if name and frame.is_users and index == asked[0][2]]
    who = f"`{names[0]}`" if names else "The code"
    what = f"cuda:{asked[0][2]}" if asked else "a GPU that does not exist"
    title = f"{who} asks for {what}{', but' if asked else ':'} {_what_exists(gpus)}."
    return _finding(title, Fix("Use cuda:0." if gpus == 1 else f"Use an index from 0 to {gpus - 1}."))


def _requests(frame: Frame) -> Iterator[tuple[str | None, int]]:
    """The indexes that the failing call was given, each with the variable that holds it."""
    call = frame.operation
    if not isinstance(call, ast.Call):
        return
    numbers = [keyword.value for keyword in call.keywords if keyword.arg == "device"]
    if isinstance(call.func, ast.Attribute) and call.func.attr in _TAKE_AN_INDEX:
        numbers += call.args[:1]
    for node in frame.operands(call):
        path = frame.resolve(node)
        value = node.value if isinstance(node, ast.Constant) else path[-1].value if path else None
        if type(value) is int and node in numbers:
            value = f"cuda:{value}"
        is_device = type(value) is str or type(value) is peek("torch", "device")
        if is_device and (match := re.fullmatch(r"cuda:(\d+)", str(value))):
            yield path[-1].name if path else None, int(match[1])


def _visible_devices() -> list[str]:
    return [entry for entry in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if entry.strip()]


def _what_exists(gpus: int) -> str:
    return f"this kernel sees only {count(gpus, 'GPU')}"


def _finding(title: str, fix: Fix) -> Finding:
    evidence = []
    if visible := ",".join(_visible_devices()):
        evidence.append(Evidence("numbering", f"CUDA_VISIBLE_DEVICES is {visible}, and its GPUs are numbered from 0"))
    return Finding("no-such-gpu", "error", title, tuple(evidence), fix, "torch")
