"""What all the magics share: flags, errors, and running a cell's body."""

from __future__ import annotations

import argparse
import ast
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics

from ipygpu.errors import IpygpuError

if TYPE_CHECKING:
    from ipygpu.display.screen import Notebook, Terminal
    from ipygpu.flags import Flags

Method = TypeVar("Method", bound=Callable[..., Any])


def takes(options: Flags) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        for flag, settings in reversed(options.items()):
            magic_arguments.argument(*flag.split(), **settings)(method)
        magic_arguments.magic_arguments()(method)
        return method

    return decorate


def parse(magic: Any, line: str) -> argparse.Namespace:
    # parse_argstring would leave the quotes on a path that has spaces.
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line, comments=False)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    before_comment = words[: words.index("#")] if "#" in words else words
    magic.parser.allow_abbrev = False  # or a new flag could break a notebook that shortens an old one
    options: argparse.Namespace = magic.parser.parse_args(before_comment)
    return options


class Feature(Magics):
    shell: InteractiveShell

    def open(self) -> None:
        """Called by `%load_ext`."""

    def close(self) -> None:
        """Called by `%unload_ext`, to end what the magics started."""

    @contextmanager
    def screen(self) -> Iterator[Notebook | Terminal]:
        """Where to show a result. Within it, an error of ours or an interrupt has no traceback."""
        from ipygpu.display.screen import Notebook, Terminal

        screen = Notebook() if hasattr(self.shell, "kernel") else Terminal()
        try:
            yield screen
        except (IpygpuError, KeyboardInterrupt) as error:
            screen.clear()
            raise UsageError(str(error) or "Interrupted.") from None

    def compile_body(self, cell: str) -> Callable[[], object]:
        """A function that runs a cell magic's body and gives its last value.

        `run_cell` would swallow an error, and "Run All" would then go on to the next cell.
        """
        __tracebackhide__ = True
        shell = self.shell
        compiler: Any = shell.compile  # it takes trees too, which its annotations deny
        source = shell.transform_cell(cell)
        name = shell.compile.cache(source, shell.execution_count)
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
        last = tree.body[-1] if tree.body else None
        value = None
        if isinstance(last, ast.Expr):
            rest = source.split("\n")[(last.end_lineno or 1) - 1].encode()[last.end_col_offset :]
            if not rest.lstrip().startswith(b";"):
                tree.body.pop()
                value = compiler(ast.Expression(last.value), name, "eval")
        statements = compiler(tree, name, "exec")

        def run() -> object:
            __tracebackhide__ = True
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(value, shell.user_global_ns, shell.user_ns) if value else None

        return run
