"""The frames of a traceback: the operation at which each stopped, and what its variables hold. No code is run."""

from __future__ import annotations

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from types import TracebackType
from typing import Any, NamedTuple

from ipygpu.system.contents import Part, is_key
from ipygpu.system.introspection import is_a
from ipygpu.system.user_code import is_users_file

Operation = ast.Call | ast.BinOp | ast.Compare | ast.AugAssign | ast.Subscript
_InnerScope = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.Lambda
PartsReader = Callable[[object], Iterable[Part]]


class Step(NamedTuple):
    name: str
    """The whole expression so far, such as `net.layers`."""
    value: object


Path = tuple[Step, ...]
"""From a variable, through attributes and items, to a value."""


class Frame:
    def __init__(self, traceback: TracebackType, read_parts: PartsReader) -> None:
        self._traceback = traceback
        self._code = traceback.tb_frame.f_code
        self._read_parts = read_parts
        self.function = self._code.co_name
        self.globals = _variables(traceback.tb_frame.f_globals)
        module = self.globals.get("__name__")
        self.package = module.partition(".")[0] if type(module) is str else ""

    @property
    def is_users(self) -> bool:
        return is_users_file(self._code.co_filename)

    def is_local(self, name: str) -> bool:
        return name in (*self._code.co_varnames, *self._code.co_cellvars, *self._code.co_freevars)

    @cached_property
    def locals(self) -> dict[str, object]:
        found = self._traceback.tb_frame.f_locals
        return dict(found) if self._code.co_flags & inspect.CO_OPTIMIZED else _variables(found)

    @cached_property
    def _tree(self) -> ast.AST:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the source
            try:
                return ast.parse("".join(linecache.getlines(self._code.co_filename)))
            except (SyntaxError, ValueError, RecursionError):
                return ast.Pass()

    @cached_property
    def candidates(self) -> list[Operation]:
        """The operations at which it may have stopped. Before Python 3.11, only the line is known."""
        nodes = [node for node in ast.walk(self._tree) if isinstance(node, Operation)]
        if not hasattr(self._code, "co_positions"):
            on_line = [node for node in nodes if node.lineno == self._traceback.tb_lineno]
            return [node for node in on_line if not (_is_read(node) and self.resolve(node))]
        line, end_line, column, end_column = next(
            islice(self._code.co_positions(), self._traceback.tb_lasti // 2, None)
        )
        ending_there = [node for node in nodes if (node.end_lineno, node.end_col_offset) == (end_line, end_column)]
        exact = [node for node in ending_there if (node.lineno, node.col_offset) == (line, column)]
        # In a chain of calls over several lines, Python starts each one at the method's name.
        return exact or [node for node in ending_there if isinstance(node, ast.Call) and line and node.lineno < line]

    @property
    def operation(self) -> Operation | None:
        return self.candidates[0] if len(self.candidates) == 1 else None

    @property
    def is_inside_expression(self) -> bool:
        """Whether it stopped in a comprehension or a lambda, whose variables no earlier line can change."""
        scopes = (node for node in ast.walk(self._tree) if isinstance(node, _InnerScope))
        return any(node in self.candidates for scope in scopes for node in ast.walk(scope))

    def operands(self, operation: Operation) -> list[ast.expr]:
        """What the operation was given. For a call, the function is left out."""
        match operation:
            case ast.Call():
                keywords = [word.value if word.arg else ast.Starred(word.value) for word in operation.keywords]
                given = [*operation.args, *keywords]
            case ast.BinOp():
                given = [operation.left, operation.right]
            case ast.Compare():
                given = [operation.left, *operation.comparators]
            case ast.AugAssign():
                given = [operation.target, operation.value]
            case ast.Subscript():
                assignments = (node for node in ast.walk(self._tree) if isinstance(node, ast.Assign))
                stored = [node.value for node in assignments if operation in node.targets]
                given = [operation.value, operation.slice, *stored]
        return list(_unpacked(given))

    def resolve(self, node: ast.AST) -> Path:
        """The way to the value of an expression such as `self.layers[0]`, or none where only running it would tell."""
        match node:
            case ast.Name(id=name):
                scope = self.locals if self.is_local(name) or name in self.locals else self.globals
                return (Step(name, scope[name]),) if name in scope else ()
            case ast.Starred(value=inner):
                return self.resolve(inner)
            case ast.Attribute(value=owner, attr=name):
                return self._follow(self.resolve(owner), f".{name}", node)
            case ast.Subscript(value=owner, slice=key):
                path = self.resolve(key)
                value = key.value if isinstance(key, ast.Constant) else path[-1].value if path else None
                return self._follow(self.resolve(owner), f"[{value!r}]", node) if is_key(value) else ()
        return ()

    def _follow(self, path: Path, label: str, node: ast.AST) -> Path:
        parts = self._read_parts(path[-1].value) if path else ()
        return next(((*path, Step(ast.unparse(node), part.value)) for part in parts if part.label == label), ())


def frames_of(error: BaseException, read_parts: PartsReader) -> list[Frame]:
    """Outermost first, from the cell onwards."""
    found, traceback = [], error.__traceback__
    while traceback:
        found.append(Frame(traceback, read_parts))
        traceback = traceback.tb_next
    return [frame for frame in found if frame.package != "IPython"]


def _variables(namespace: Any) -> dict[str, object]:
    pairs = list(dict.items(namespace)) if is_a(namespace, dict) else []
    return {name: value for name, value in pairs if type(name) is str}


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)


def _unpacked(nodes: Iterable[ast.expr]) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.List | ast.Tuple):
            yield from _unpacked(node.elts)
        else:
            yield node
