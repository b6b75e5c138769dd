"""The warning, before the first run, about what a step will change for good."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, MethodType

from ipygpu.display.words import listing
from ipygpu.frameworks.base.batches import BatchTrials
from ipygpu.gpumem.batches.saving import SavedState
from ipygpu.system.user_code import is_users_file


def warning(step: object, state: Sequence[object], saved: SavedState, frameworks: Sequence[BatchTrials]) -> str | None:
    names = [
        name
        for name, value in dict(_variables_of(step, set())).items()
        if not saved.covers(value) and any(_is_trained(value, framework) for framework in frameworks)
    ]
    if all(value is None for value in state):
        return (
            "max_batch runs your step several times, and nothing that it changes will be put back. If it trains, "
            f"pass what it changes: ipygpu.max_batch(step, {', '.join(names or ('model', 'optimizer'))})."
        )
    if saved.left_alone:
        return (
            f"max_batch can't put back the {listing(saved.left_alone)} that you passed in a list or a dict. "
            "Pass the model and the optimizer themselves."
        )
    if names:
        return (
            f"Your step uses {listing(names)}, which you did not pass to max_batch. "
            "Whatever it changes there will not be put back."
        )
    return None


def _is_trained(value: object, framework: BatchTrials) -> bool:
    with suppress(Exception):  # a half-built model
        return framework.is_trained(value)
    return False


def _variables_of(function: object, seen: set[int]) -> Iterator[tuple[str, object]]:
    """The globals and the enclosing variables that it names, and those of the user's functions among them."""
    while isinstance(function, functools.partial | MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    if not isinstance(function, FunctionType):
        return
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or id(function) in seen:
        return
    seen.add(id(function))
    code = function.__code__
    if not is_users_file(code.co_filename):
        return
    found = {name: function.__globals__[name] for name in _names_in(code) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    for name, value in found.items():
        yield name, value
        yield from _variables_of(value, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
