"""The calls that were running when memory ran out, and what the user's source says of them. No code is run."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from types import FrameType, TracebackType

from ipygpu import session
from ipygpu.display.words import shortened
from ipygpu.system.user_code import is_users_file

_CODE_LENGTH = 70

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While


@dataclass(frozen=True)
class Call:
    frame: FrameType
    line: int
    is_users: bool
    nesting: tuple[ast.AST, ...]
    """From the cell or function down to the running statement. It is empty for a library, and with no source."""

    @property
    def is_cell(self) -> bool:
        return self.frame.f_code.co_name == "<module>"

    @property
    def statement(self) -> ast.stmt | None:
        """The running one, unless it has a body."""
        last = self.nesting[-1] if self.nesting else None
        return last if isinstance(last, ast.stmt) and not hasattr(last, "body") else None

    @property
    def loops(self) -> list[Loop]:
        """Those that are running, from the outermost."""
        return [node for node in self.nesting if isinstance(node, Loop)]

    def place(self, line: int | None = None) -> str:
        return place(self.frame.f_code.co_filename, line or self.line)


def place(file: str, line: int) -> str:
    title = file_title(file)
    return f"line {line} of {title}" if title else f"line {line}"


def quoted(where: str, statement: ast.AST) -> str:
    return f"{where}: {shortened(ast.unparse(statement), _CODE_LENGTH)}"


def file_title(file: str) -> str | None:
    if (cell := session.current().cell_of(file)) is not None:
        return f"In[{cell}]"
    return os.path.basename(file) if os.path.isfile(file) else None


def read_stack(error: BaseException, origin: BaseException) -> tuple[Call, ...]:
    """From the outermost. `origin` is the error that says that memory ran out, which `error` may be raised from."""
    inner = list(_links(origin))
    inner_frames = {id(link.tb_frame) for link in inner}
    outer = []
    for link in _links(error):
        if id(link.tb_frame) in inner_frames:
            break
        outer.append(link)
    calls: list[Call] = []
    trees: dict[str, ast.Module] = {}
    for link in (*outer, *inner):
        file, module = link.tb_frame.f_code.co_filename, link.tb_frame.f_globals.get("__name__")
        if type(module) is str and module.partition(".")[0] in ("IPython", "ipygpu"):
            continue
        is_users = is_users_file(file)
        if is_users and file not in trees:
            trees[file] = parse("".join(linecache.getlines(file)) or _magics_body(link, calls))
        calls.append(Call(link.tb_frame, link.tb_lineno, is_users, _nesting(trees[file], link) if is_users else ()))
    return tuple(calls)


@functools.lru_cache(maxsize=32)  # the rules ask for the same cells many times
def parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python gave them when it compiled the source
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])


def _links(error: BaseException) -> Iterator[TracebackType]:
    link = error.__traceback__
    while link:
        yield link
        link = link.tb_next


def _magics_body(link: TracebackType, callers: Sequence[Call]) -> str:
    """`%%time` keeps no source, but the call to it has the cell as an argument."""
    if link.tb_frame.f_code.co_filename.startswith("<timed") and callers:
        match callers[-1].statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"), [_, _, ast.Constant(str(body))])):
                shell = session.current().shell
                return shell.transform_cell(body) if shell else body
    return ""


def _nesting(tree: ast.Module, link: TracebackType) -> tuple[ast.AST, ...]:
    code, column = link.tb_frame.f_code, None
    if hasattr(code, "co_positions"):  # from Python 3.11
        _, _, column, _ = next(islice(code.co_positions(), link.tb_lasti // 2, None), (None,) * 4)
    nesting: list[ast.AST] = [tree]
    while inside := [node for node in _statements(nesting[-1]) if _contains(node, link.tb_lineno, column)]:
        node = next((node for node in inside if called_names(node)), inside[0])
        nesting = [node] if isinstance(node, Function | ast.ClassDef) else [*nesting, node]
    return tuple(nesting) if tree.body else ()


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _contains(node: ast.stmt, line: int, column: int | None) -> bool:
    if column is None:
        return node.lineno <= line <= (node.end_lineno or 0)
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno or 0, node.end_col_offset or 0)


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """In the order in which they run, without the insides of the functions and classes that it only defines."""
    pending = [scope]
    while pending:
        node = pending.pop()
        yield node
        if node is scope or not isinstance(node, Function | ast.ClassDef):
            children = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.Assign | ast.AnnAssign):
                children.reverse()
            pending += reversed(children)


def identifier(node: ast.AST) -> str | None:
    """The last name in `self.history['loss']`, which is `history`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(owner) | ast.Call(ast.Attribute(owner, "setdefault")):
            return identifier(owner)
    return None


def identifiers(node: ast.AST) -> set[str]:
    return {name for inner in ast.walk(node) if (name := identifier(inner))}


def called_names(node: ast.AST) -> set[str]:
    return {name for inner in own_nodes(node) if isinstance(inner, ast.Call) and (name := identifier(inner.func))}
