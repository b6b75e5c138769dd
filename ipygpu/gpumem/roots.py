"""Where a search starts: the user's variables, and the places where IPython keeps things unseen."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ipygpu.gpumem import failed_cells
from ipygpu.system.introspection import attributes, is_a

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

RootKind = Literal["variable", "output", "traceback"]
LAST_TRACEBACK = "the last traceback"
_RECENT = ("_", "__", "___")
_CACHED = re.compile(r"_{1,3}|_\d+")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")  # the first is new in Python 3.12


class Root(NamedTuple):
    name: str
    kind: RootKind
    value: object
    cell: int | None = None


def find(shell: InteractiveShell | None) -> list[Root]:
    """Variables come first, in the order in which they were made."""
    names = dict(shell.user_ns if shell else vars(sys.modules["__main__"]))
    variables = [
        Root(name, "variable", value)
        for name, value in names.items()
        if type(name) is str and not name.startswith("__builtin") and not (shell and _is_cached(shell, name))
    ]
    return [*variables, *(_outputs(shell) if shell else ()), *_tracebacks(shell)]


def fences(shell: InteractiveShell | None) -> list[object]:
    """A variable that refers to one of these is not what holds their contents."""
    if shell is None:
        return [vars(sys.modules["__main__"])]
    return [shell.user_ns, shell.user_global_ns, shell.user_ns_hidden, _history(shell)]


def packages(shell: InteractiveShell | None) -> set[str]:
    """Those that the user imported, and not those that only another package did."""
    values = list((shell.user_ns if shell else vars(sys.modules["__main__"])).values())
    names = (attributes(value).get("__name__") for value in values if is_a(value, ModuleType))
    return {name.partition(".")[0] for name in names if type(name) is str}


def _history(shell: Any) -> dict[int, object]:
    return shell.history_manager.output_hist if shell.history_manager else {}


def _is_cached(shell: InteractiveShell, name: str) -> bool:
    """After `for _ in batches`, `_` is the user's own."""
    hidden = shell.user_ns_hidden
    return bool(_CACHED.fullmatch(name)) and name in hidden and hidden[name] is shell.user_ns.get(name)


def _outputs(shell: InteractiveShell) -> Iterator[Root]:
    history = dict(_history(shell))
    yield from (Root(f"Out[{number}]", "output", value, number) for number, value in history.items())
    others = [(name, getattr(shell.displayhook, name, None)) for name in _RECENT]
    for name, value in list(shell.user_ns_hidden.items()):
        if _CACHED.fullmatch(name):
            others.append((name, value))
        elif shell.user_ns.get(name) is not value:
            others.append((f"user_ns_hidden[{name!r}]", value))
    others.append(("the last result", getattr(shell.last_execution_result, "result", None)))
    seen = {id(value) for value in history.values()}
    for name, value in others:
        if id(value) not in seen:
            seen.add(id(value))
            yield Root(name, "output", value)


def _tracebacks(shell: InteractiveShell | None) -> Iterator[Root]:
    last = [vars(sys).get(name) for name in _LAST_ERROR[:3]]
    failures = sorted(failed_cells, key=lambda result: -(result.execution_count or 0))
    cell = next((it.execution_count for it in failures if it.error_in_exec is last[1]), None)
    yield Root(LAST_TRACEBACK, "traceback", (*last, getattr(shell and shell.InteractiveTB, "tb", None)), cell)
    for result in failures:
        if result.error_in_exec is not last[1]:
            yield Root("an earlier traceback", "traceback", result.error_in_exec, result.execution_count)


def forget_outputs(shell: InteractiveShell, identities: Collection[int]) -> None:
    """Drop these objects from every cache of outputs, and leave the other outputs as they are."""
    history = _history(shell)
    for number in [number for number, value in history.items() if id(value) in identities]:
        del history[number]
    for name in [name for name, value in shell.user_ns_hidden.items() if id(value) in identities]:
        if _is_cached(shell, name):
            del shell.user_ns[name]
        elif shell.user_ns.get(name) is shell.user_ns_hidden[name]:
            continue  # a variable from a start-up file
        del shell.user_ns_hidden[name]
        if name in _RECENT and name not in shell.user_ns:
            shell.user_ns[name] = shell.user_ns_hidden[name] = ""
    for name in _RECENT:
        if id(getattr(shell.displayhook, name, None)) in identities:
            setattr(shell.displayhook, name, "")
    if shell.last_execution_result and id(shell.last_execution_result.result) in identities:
        shell.last_execution_result.result = None


def forget_tracebacks(shell: InteractiveShell | None) -> bool:
    """Says whether there was one. The frames are not cleared, because a variable may hold the same error."""
    had_one = vars(sys).get("last_traceback") is not None
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    if shell:
        formatter: Any = shell.InteractiveTB
        formatter.tb = formatter.pdb = None  # `%debug` makes a new debugger when it needs one
        if shell.last_execution_result:
            shell.last_execution_result.error_in_exec = None
    return had_one
