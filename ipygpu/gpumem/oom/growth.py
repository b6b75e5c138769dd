"""Finds the statements in the user's code that make something grow, and rewrites them."""

from __future__ import annotations

import ast
import copy
import functools
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from ipygpu import session
from ipygpu.gpumem.oom.stack import Call, Function, Loop, called_names, identifier, own_nodes, parse
from ipygpu.system.introspection import attributes
from ipygpu.system.user_code import is_users_file

_JOINS = ("cat", "concat", "concatenate", "stack", "vstack", "hstack", "dstack", "column_stack", "row_stack")
_CALLBACK = re.compile(r"forward|__call__|.*_step|on_.*|.*hook.*")
"""The names of functions that a library calls for each batch."""
_MOST_FILES = 50

Kind = Literal["item", "items", "entry", "sum", "join"]


class Growth(NamedTuple):
    kind: Kind
    target: ast.expr
    value: ast.expr
    """What is added. For a join, it is the sequence that is joined."""
    statement: ast.stmt | ast.expr


class Site(NamedTuple):
    growth: Growth
    place: str
    scope: ast.AST
    call: Call | None
    """The running call that it is in, if it is in one."""


def running_sites(calls: Sequence[Call], names: Iterable[str]) -> Iterator[Site]:
    """The statements that run again and again. Functions that are not running are searched only for these names."""
    called: set[str] = set()
    for call in calls:
        if call.nesting:
            yield from _sites_in(call)
        if call.loops:
            called |= called_names(call.loops[0])
    for title, tree in sources(names):
        hooks = _hooks(tree)
        for function in ast.walk(tree):
            is_called = isinstance(function, Function) and (
                function.name in called or _CALLBACK.fullmatch(function.name)
            )
            if is_called or function in hooks:
                for growth in _lasting(function):
                    yield Site(growth, f"line {growth.statement.lineno} of {title}", function, None)


def _sites_in(call: Call) -> Iterator[Site]:
    scope, found = call.nesting[0], []
    for loop in call.loops:
        # An inner loop that assigns entries most likely assigns the same ones each time.
        inner = {id(node) for other in own_nodes(loop) if _is_other_loop(other, loop) for node in own_nodes(other)}
        found += [
            growth
            for growth in _growths(loop)
            if not (growth.kind == "entry" and id(growth.statement) in inner)
            and not is_reset(_base(growth.target), loop, always=True)
        ]
    if isinstance(scope, Function):
        found += _lasting(scope)
    for growth in dict.fromkeys(found):
        yield Site(growth, call.place(growth.statement.lineno), scope, call)


def _is_other_loop(node: ast.AST, loop: ast.AST) -> bool:
    return isinstance(node, Loop) and node is not loop


def _lasting(function: ast.AST) -> list[Growth]:
    """What grows with each call, because the function does not make it anew."""
    found = ((growth, _base(growth.target)) for growth in _growths(function) if growth.kind != "entry")
    return [growth for growth, name in found if not is_reset(name, function, always="." in name)]


def is_reset(name: str, scope: ast.AST, *, always: bool = False) -> bool:
    """Whether the code gives this variable or attribute a value that owes nothing to its old one."""
    branches = (node for node in own_nodes(scope) if isinstance(node, ast.If)) if always else ()
    conditional = {id(inner) for node in branches for inner in own_nodes(node)}
    return any(
        ast.unparse(part) == name
        for node in own_nodes(scope)
        if isinstance(node, ast.Assign) and id(node) not in conditional and not _reads(node.value, name)
        for target in node.targets
        for part in getattr(target, "elts", [target])
    )


def _base(target: ast.expr) -> str:
    """`self.history`, for `self.history['loss']`."""
    match target:
        case ast.Subscript(owner) | ast.Call(ast.Attribute(owner, "setdefault")):
            return _base(owner)
    return ast.unparse(target)


def _reads(value: ast.AST, name: str) -> bool:
    return any(isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) == name for node in ast.walk(value))


def _hooks(tree: ast.AST) -> set[ast.AST]:
    """The functions that are passed to a call such as `register_forward_hook`."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and "hook" in (identifier(node.func) or ""))
    given = [argument for call in calls for argument in call.args]
    names = {identifier(argument) for argument in given}
    functions = (node for node in ast.walk(tree) if isinstance(node, Function) and node.name in names)
    return {*functions, *(argument for argument in given if isinstance(argument, ast.Lambda))}


def _growths(scope: ast.AST) -> Iterator[Growth]:
    for node in own_nodes(scope):
        match node:
            case ast.Call(args=[*_, ast.Starred()]):
                pass  # what it adds has no name
            case ast.Call(ast.Attribute(target, "append" | "appendleft" | "add" | "insert"), [*_, value]):
                yield Growth("item", target, value, node)
            case ast.Call(ast.Attribute(target, "extend"), [value]):
                yield Growth("items", target, value, node)
            case ast.AugAssign(target, ast.Add(), ast.List([value])):
                yield Growth("item", target, value, node)
            case ast.AugAssign(target, ast.Add(), value):
                yield Growth("sum", target, value, node)
            case ast.Assign([target], value) if growth := _assignment(target, value, node):
                yield growth


def _assignment(target: ast.expr, value: ast.expr, statement: ast.Assign) -> Growth | None:
    name = _base(target)
    if not _reads(value, name):
        if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
            return Growth("entry", target.value, value, statement)
        return None
    if joined := next((sequence for sequence in joins(value) if _reads(sequence, name)), None):
        return Growth("join", target, joined, statement)
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):  # a running mean too
        match [side for side in (value.left, value.right) if not _reads(side, name)]:
            case [ast.List([item])]:
                return Growth("item", target, item, statement)
            case [added]:
                return Growth("sum", target, added, statement)
    return None


def joins(node: ast.AST) -> list[ast.expr]:
    """The sequences that it passes to `cat`, `stack` and their like."""
    calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call) and inner.args)
    return [
        call.args[0] for call in calls if identifier(call.func) in _JOINS and not isinstance(call.args[0], ast.Starred)
    ]


def is_written_as(target: ast.expr, path: str) -> bool:
    """Whether `self.log[name]` could be the `meter.log['loss']` that the search found."""
    return re.search(f"{_pattern(target)}$", path) is not None


def _pattern(target: ast.expr) -> str:
    match target:
        case ast.Subscript(owner, key) | ast.Call(ast.Attribute(owner, "setdefault"), [key, *_]):
            inside = re.escape(repr(key.value)) if isinstance(key, ast.Constant) else "[^]]+"
            return rf"{_pattern(owner)}\[{inside}\]"
        case ast.Attribute(attr=name):
            return rf"\.{name}"
        case ast.Name(name):
            return rf"(?:^|\.){name}"
    return "(?!)"


def rewritten(statement: ast.AST, part: ast.expr, template: str) -> str:
    """`template` has `{}` for the part."""
    new = ast.parse(template.replace("{}", f"({ast.unparse(part)})"), mode="eval").body
    return ast.unparse(copy.deepcopy(statement, {id(part): new}))


def sources(texts: Iterable[str]) -> Iterator[tuple[str, ast.Module]]:
    """The cells, from the latest, and the user's modules, each with its title, if they have one of these texts."""
    wanted = set(texts)
    shell = session.current().shell
    cells = list(shell.history_manager.input_hist_parsed) if shell and shell.history_manager else []
    for number, source in reversed(list(enumerate(cells))):
        if any(text in source for text in wanted):
            yield f"In[{number}]", parse(source)
    for file in _users_files(len(sys.modules)) if wanted else ():
        source = "".join(linecache.getlines(file))
        if any(text in source for text in wanted):
            yield os.path.basename(file), parse(source)


@functools.lru_cache(maxsize=1)
def _users_files(number_of_modules: int) -> list[str]:
    """The number tells when to look again."""
    modules = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] != "ipygpu")
    files = (attributes(module).get("__file__") for module in modules)
    return [file for file in files if type(file) is str and file.endswith(".py") and is_users_file(file)][:_MOST_FILES]
