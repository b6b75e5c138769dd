"""Where a search starts: the user's variables, and the places where IPython keeps objects out of sight."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ipygpu import session
from ipygpu.system.introspection import attributes, is_a

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

RootKind = Literal["variable", "output", "traceback"]
LAST_TRACEBACK = "the last traceback"
EARLIER_TRACEBACK = "an earlier traceback"
_RECENT_OUTPUTS = ("_", "__", "___")
_OUTPUT_NAME = re.compile(r"_{1,3}|_\d+")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")  # the first is new in Python 3.12


class Root(NamedTuple):
    name: str
    kind: RootKind
    value: object
    cell: int | None = None


def find_roots(shell: InteractiveShell | None) -> list[Root]:
    """Variables come first, in the order in which they were made."""
    variables = [
        Root(name, "variable", value)
        for name, value in _variables(shell).items()
        if type(name) is str and not name.startswith("__builtin") and not (shell and _is_cached_output(shell, name))
    ]
    return [*variables, *(_outputs(shell) if shell else ()), *_tracebacks(shell)]


def outcome_root(shell: InteractiveShell, value: object, error: BaseException | None) -> Root:
    """The running cell's last value or its error, under the name that it will have once IPython has stored it."""
    if error is not None:
        return Root(LAST_TRACEBACK, "traceback", (error, error.__traceback__))
    number = shell.displayhook.prompt_count
    return Root(f"Out[{number}]", "output", value, number)


def namespaces(shell: InteractiveShell | None) -> list[object]:
    """The search stops at these, because a variable that refers to one is not what holds its contents."""
    if shell is None:
        return [vars(sys.modules["__main__"])]
    return [shell.user_ns, shell.user_global_ns, shell.user_ns_hidden, _output_history(shell)]


def imported_packages(shell: InteractiveShell | None) -> set[str]:
    """Those that the user imported, and not those that only another package did."""
    names = (attributes(value).get("__name__") for value in _variables(shell).values() if is_a(value, ModuleType))
    return {name.partition(".")[0] for name in names if type(name) is str}


def _variables(shell: InteractiveShell | None) -> dict[str, object]:
    return dict(shell.user_ns if shell else vars(sys.modules["__main__"]))


def _output_history(shell: Any) -> dict[int, object]:
    return shell.history_manager.output_hist if shell.history_manager else {}


def _is_cached_output(shell: InteractiveShell, name: str) -> bool:
    """After `for _ in batches`, `_` is the user's own."""
    hidden = shell.user_ns_hidden
    return bool(_OUTPUT_NAME.fullmatch(name)) and name in hidden and hidden[name] is shell.user_ns.get(name)


def _outputs(shell: InteractiveShell) -> Iterator[Root]:
    history = dict(_output_history(shell))
    yield from (Root(f"Out[{number}]", "output", value, number) for number, value in history.items())
    others = [(name, getattr(shell.displayhook, name, None)) for name in _RECENT_OUTPUTS]
    for name, value in list(shell.user_ns_hidden.items()):
        if _OUTPUT_NAME.fullmatch(name):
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
    error = vars(sys).get("last_value")
    formatter_traceback = getattr(shell.InteractiveTB, "tb", None) if shell else None
    references = (vars(sys).get("last_exc"), error, vars(sys).get("last_traceback"), formatter_traceback)
    failures = sorted(session.current().failed_cells, key=lambda result: -(result.execution_count or 0))
    cell = next((result.execution_count for result in failures if result.error_in_exec is error), None)
    yield Root(LAST_TRACEBACK, "traceback", references, cell)
    for result in failures:
        if result.error_in_exec is not error:
            yield Root(EARLIER_TRACEBACK, "traceback", result.error_in_exec, result.execution_count)


def forget_outputs(shell: InteractiveShell, identities: Collection[int]) -> None:
    """Drop these objects from every cache of outputs, and leave the other outputs as they are."""
    history = _output_history(shell)
    for number in [number for number, value in history.items() if id(value) in identities]:
        del history[number]
    for name in [name for name, value in shell.user_ns_hidden.items() if id(value) in identities]:
        if _is_cached_output(shell, name):
            del shell.user_ns[name]
        elif shell.user_ns.get(name) is shell.user_ns_hidden[name]:
            continue  # a variable from a start-up file
        del shell.user_ns_hidden[name]
        if name in _RECENT_OUTPUTS and name not in shell.user_ns:
            shell.user_ns[name] = shell.user_ns_hidden[name] = ""
    for name in _RECENT_OUTPUTS:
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
