"""What all the magics share: their base class, and running a cell's body."""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, CoroutineType, FrameType
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics

from ipygpu.errors import IpygpuError

if TYPE_CHECKING:
    from ipygpu.display.screen import Notebook, Terminal


class Feature(Magics):
    shell: InteractiveShell

    def open(self) -> None:
        """Called by `%load_ext`."""

    def close(self) -> None:
        """Called by `%unload_ext`, to end what the magics started."""

    @contextmanager
    def screen(self) -> Iterator[Notebook | Terminal]:
        """Where to show a result. Within it, an error of ours or an interrupt has no traceback."""
        from ipygpu.display.screen import current

        screen = current()
        try:
            yield screen
        except (IpygpuError, KeyboardInterrupt) as error:
            screen.clear()
            raise UsageError(str(error) or "Interrupted.") from None

    def compile_body(
        self, cell: str, first: Callable[[ast.stmt], bool] = lambda statement: False, *, may_await: bool = False
    ) -> Body:
        """The leading statements for which `first` holds are left to `Body.run_first`."""
        __tracebackhide__ = True
        compiler: Any = self.shell.compile
        with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if may_await else 0):
            return Body(self.shell, cell, first)


class Body:
    """A cell magic's body. `run_cell` would swallow an error, and "Run All" would then go on to the next cell."""

    def __init__(self, shell: InteractiveShell, cell: str, first: Callable[[ast.stmt], bool]) -> None:
        __tracebackhide__ = True
        self._namespaces = shell.user_global_ns, shell.user_ns
        compiler: Any = shell.compile  # it takes trees too, which its annotations deny
        source = shell.transform_cell(cell)
        self.file = name = compiler.cache(source, shell.execution_count)
        statements = shell.transform_ast(compiler.ast_parse(source, filename=name)).body
        value = ast.copy_location(ast.Constant(None), ast.parse("0").body[0])
        if statements and isinstance(last := statements[-1], ast.Expr):
            rest = source.split("\n")[(last.end_lineno or 1) - 1].encode()[last.end_col_offset :]
            if not rest.lstrip().startswith(b";"):
                value = statements.pop().value
        leading = len(list(itertools.takewhile(lambda node: first(node) and not _awaits(node), statements)))
        if leading == len(statements) and isinstance(value, ast.Constant):
            leading = 0  # they are the work itself, as in `import train`
        parts = statements[:leading], statements[leading:]
        self._running: object = None
        self.codes: tuple[CodeType, ...] = (
            *(compiler(ast.Module(part, []), name, "exec") for part in parts),
            compiler(ast.Expression(value), name, "eval"),
        )

    def run_first(self) -> None:
        __tracebackhide__ = True
        exec(self.codes[0], *self._namespaces)

    def __call__(self) -> object:
        """Run the rest, and give the last value."""
        __tracebackhide__ = True
        exec(self.codes[1], *self._namespaces)
        return eval(self.codes[2], *self._namespaces)

    async def awaited(self) -> object:
        """The same, for a body that may have a top-level `await`."""
        __tracebackhide__ = True
        for code in self.codes[1:]:
            value = eval(code, *self._namespaces)
            if code.co_flags & inspect.CO_COROUTINE:
                self._running = value
                value = await value
        return value

    def suspended(self) -> list[FrameType]:
        """While it awaits: its coroutines' frames, from the innermost outwards."""
        frames: list[FrameType] = []
        coroutine = self._running
        while isinstance(coroutine, CoroutineType) and (frame := coroutine.cr_frame):
            frames.insert(0, frame)
            coroutine = coroutine.cr_await
        return frames


def _awaits(node: ast.AST) -> bool:
    if isinstance(node, ast.AsyncFunctionDef):
        return False
    is_async = isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) or bool(getattr(node, "is_async", False))
    return is_async or any(map(_awaits, ast.iter_child_nodes(node)))


def has_top_level_await(shell: InteractiveShell, cell: str) -> bool:
    try:
        return ("await" in cell or "async" in cell) and _awaits(ast.parse(shell.transform_cell(cell)))
    except (SyntaxError, ValueError, RecursionError):
        return False
