"""Which of the user's names a cell can do without, and which functions it calls. The source alone tells."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence

from ipygpu.gpumem.oom.growth import sources
from ipygpu.gpumem.oom.stack import Call, Function, called_names, identifier, own_nodes

_CALL_DEPTH = 3


def last_name(path: str) -> str:
    return re.sub(r"\[.*?\]", "", path).rpartition(".")[2]


def is_needed(path: str, calls: Sequence[Call]) -> bool:
    """Whether the cell would read it, if it ran again, before it assigns it. With no source, that may be so."""
    cells = [call for call in calls if call.is_users and call.is_cell]
    if not (cells and cells[-1].nesting):
        return True
    cell = cells[-1].nesting[0]
    if first := _first_mention(path, cell):
        return not isinstance(first.ctx, ast.Store)
    functions = with_callees([call.nesting[0] for call in calls if call.nesting], "forward")
    mentions = (_first_mention(path, scope) for scope in functions if path not in _parameters(scope))
    return any(mention and isinstance(mention.ctx, ast.Load) for mention in mentions)


def is_left_over(path: str, calls: Sequence[Call]) -> bool:
    """Whether its value is from before this step: the cell does not read it, and had not yet come to assign it."""
    if is_needed(path, calls):
        return False
    cell = [call for call in calls if call.is_users and call.is_cell][-1]
    first = _first_mention(path, cell.nesting[0])
    return first is None or _start(first) >= _start(cell.nesting[-1])


def assigned_by(statement: ast.AST | None) -> list[str]:
    """The variables to which it gives a new value without reading the old one."""
    if not isinstance(statement, ast.Assign):
        return []
    read = {node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)}
    parts = (part for target in statement.targets for part in getattr(target, "elts", [target]))
    return [part.id for part in parts if isinstance(part, ast.Name) and part.id not in read]


def calls_any(functions: Collection[str], scopes: Sequence[ast.AST]) -> bool:
    """Whether this code, or a function of the user's that it names, calls one of these."""
    return any(called_names(scope).intersection(functions) for scope in with_callees(scopes))


def with_callees(scopes: Sequence[ast.AST], *also: str) -> list[ast.AST]:
    """This code, and then the user's functions that it names, and those that they name."""
    found, latest, searched = list(scopes), list(scopes), set[str]()
    for _ in range(_CALL_DEPTH):
        names = {name for scope in latest for name in called_names(scope)}.union(also) - searched
        searched |= names
        definitions: dict[str, list[ast.AST]] = {}
        for _, tree in sources(f"def {name}(" for name in names):
            functions = [node for node in ast.walk(tree) if isinstance(node, Function) and node.name in names]
            for name in {function.name for function in functions}:  # the latest cell's definition is the one in force
                definitions.setdefault(name, [function for function in functions if function.name == name])
        latest = [function for functions in definitions.values() for function in functions]
        found += latest
    return found


def _first_mention(path: str, scope: ast.AST) -> ast.Name | ast.Attribute | None:
    """The variable `loss` is not the attribute in `out.loss`. An attribute's owner may go by any name."""
    name, wanted = last_name(path), ast.Attribute if "." in path else ast.Name
    for node in own_nodes(scope):
        if isinstance(node, ast.AugAssign) and type(node.target) is wanted and identifier(node.target) == name:
            return ast.Name(name, ast.Load())
        if isinstance(node, ast.Name | ast.Attribute) and type(node) is wanted and identifier(node) == name:
            return node
    return None


def _parameters(scope: ast.AST) -> set[str]:
    return {node.arg for node in own_nodes(scope) if isinstance(node, ast.arg)}


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
