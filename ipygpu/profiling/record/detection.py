"""Which framework some code uses, judged from its names and without running it."""

from __future__ import annotations

import dis
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ipygpu import frameworks
from ipygpu.display import words
from ipygpu.errors import IpygpuError
from ipygpu.profiling import profilers
from ipygpu.system.user_code import is_users_file

_MOST_VALUES = 200
_FRONT_END_VOTES = 10
"""A model outweighs the library that feeds it."""


def framework_of(package: str) -> str | None:
    """The framework whose profiler records this package's work. A front end stands for its backend."""
    framework = frameworks.of_package(package)
    profiler = framework.profiler() if framework else None
    if framework is None or profiler is None:
        return None
    if not framework.is_front_end:
        return framework.name
    backend = profiler.backend()
    return framework_of(backend) if backend else None


def choose_framework(codes: Sequence[CodeType], namespace: Mapping[str, object]) -> str | None:
    """The framework that the code's names lead to most, or None to wait for one to be imported."""
    all_front_ends = profilers.front_ends()
    votes: Counter[str] = Counter()
    for packages in _packages_by_name(codes, namespace, set()):
        front_ends = [name for name in all_front_ends if name in packages]
        if any(name not in sys.modules for name in front_ends):
            return None  # its backend is chosen as it is imported
        if framework := next(filter(None, map(framework_of, [*front_ends, *packages])), None):
            votes[framework] += _FRONT_END_VOTES if front_ends else 1
    if votes:
        return votes.most_common(1)[0][0]
    return _only_imported_framework(namespace)


def _only_imported_framework(namespace: Mapping[str, object]) -> str | None:
    # One framework may import another by itself, so what the user imported says more than what is loaded.
    modules = [value for value in list(namespace.values()) if issubclass(type(value), ModuleType)]
    candidates = set(filter(None, (framework_of(_package_of_module(module)) for module in modules)))
    candidates = candidates or {name for name in profilers.backends() if name in sys.modules}
    if len(candidates) > 1:
        raise IpygpuError(
            f"The code was not run, because it is not clear which of {words.listing(sorted(candidates))} it uses. "
            "Choose one with --framework."
        )
    return next(iter(candidates), None)


def _packages_by_name(codes: Sequence[CodeType], namespace: Mapping[str, object], seen: set[int]) -> Iterator[set[str]]:
    """For each name in the code, the packages that its value comes from. No code of the value's own is run."""
    for code in codes:
        instructions = dis.get_instructions(code)
        imports = {instruction.argval for instruction in instructions if instruction.opname == "IMPORT_NAME"}
        inner_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from _packages_by_name(inner_codes, namespace, seen)
        for name in (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars):
            if name in namespace:
                yield from _packages_of_value(namespace[name], seen)
            elif name in imports:
                yield {_top_level(name)}


def _packages_of_value(value: Any, seen: set[int]) -> Iterator[set[str]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    kind = type(value)
    if kind is FunctionType:
        yield {_top_level(value.__module__)}
        if is_users_file(value.__code__.co_filename) and len(seen) < _MOST_VALUES:
            yield from _packages_by_name([value.__code__], value.__globals__, seen)
    elif issubclass(kind, ModuleType):
        yield {_package_of_module(value)}
    else:
        classes = value.__mro__ if issubclass(kind, type) else kind.__mro__
        yield {_top_level(cls.__module__) for cls in classes}


def _package_of_module(module: object) -> str:
    return _top_level(vars(module).get("__name__"))


def _top_level(module_name: object) -> str:
    return str(module_name).partition(".")[0]
