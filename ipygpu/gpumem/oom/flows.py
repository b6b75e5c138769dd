"""Follows a value through the rest of the user's code, to see whether a backward pass is going to need its graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Sequence

from ipygpu.gpumem.oom.growth import is_reset
from ipygpu.gpumem.oom.liveness import last_name, with_callees
from ipygpu.gpumem.oom.stack import Call, called_names, identifier, own_nodes


def key_of(path: str) -> str:
    """A variable goes by its name, and an attribute by its name after a dot, whichever object has it."""
    return f".{last_name(path)}" if "." in path else last_name(path)


def keys_read(node: ast.AST) -> set[str]:
    return {key for inner in ast.walk(node) if isinstance(inner, ast.Name | ast.Attribute) for key in _keys(inner)}


def keys_stored(scope: ast.AST) -> set[str]:
    return {key for node in own_nodes(scope) for key in _flow(node)[1]}


def reaches(
    keys: Iterable[str], functions: Collection[str], calls: Sequence[Call], *, after: ast.AST | None = None
) -> bool:
    """Whether anything made from these values is passed to one of the functions, by the last call or its callers.

    It starts after the given statement, or else at the innermost running loop.
    """
    live = set(keys)
    for call in reversed([call for call in calls if call.nesting]):
        conditional = {
            id(inner) for node in own_nodes(call.nesting[0]) if isinstance(node, ast.If) for inner in own_nodes(node)
        }
        is_returned = False
        for node in _still_to_run(call, after if call is calls[-1] else None):
            if isinstance(node, ast.Call) and _passes(node, live, functions):
                return True
            is_returned |= isinstance(node, ast.Return | ast.Yield) and bool(keys_read(node) & live)
            value, stored = _flow(node)
            if value and keys_read(value) & live:
                live |= stored
            elif isinstance(node, ast.Assign) and id(node) not in conditional:
                live -= {target.id for target in _targets(node) if isinstance(target, ast.Name)}
        code = call.frame.f_code
        live -= {*code.co_varnames, *code.co_cellvars}
        if is_returned:
            live |= {code.co_name, f".{code.co_name}"}
    return False


def _still_to_run(call: Call, after: ast.AST | None) -> list[ast.AST]:
    """To the end of the cell or function, and once more round its outermost running loop."""
    nodes = list(own_nodes(call.nesting[0]))
    if after:
        start = nodes.index(after) + len(list(own_nodes(after)))
    else:
        start = nodes.index(call.loops[-1] if call.loops else call.nesting[-1])
    return nodes[start:] + (nodes[nodes.index(call.loops[0]) : start] if call.loops else [])


def _passes(call: ast.Call, live: set[str], functions: Collection[str]) -> bool:
    is_given = bool(keys_read(call) & live)
    if identifier(call.func) in functions:
        return is_given
    callees = with_callees([call])[1:]
    if not any(called_names(callee).intersection(functions) for callee in callees):
        return False
    return is_given or any(not is_reset(key, callee) for callee in callees for key in keys_read(callee) & live)


def _flow(node: ast.AST) -> tuple[ast.AST | None, set[str]]:
    """What a statement reads, and the keys that then have a value made from that."""
    match node:
        case ast.Assign(_, value):
            return value, {key for target in _targets(node) for key in _keys(target)}
        case ast.AugAssign(target, _, value) | ast.For(target, value):
            return value, _keys(target)
        case ast.Call(ast.Attribute(target, "append" | "extend"), [value]):
            return value, _keys(target)
    return None, set()


def _targets(node: ast.Assign) -> list[ast.expr]:
    return [part for target in node.targets for part in getattr(target, "elts", [target])]


def _keys(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(name):
            return {name}
        case ast.Attribute(attr=name):
            return {f".{name}"}
        case ast.Subscript(owner):
            return _keys(owner)
    return set()
