"""The magics, and the note under a GPU error."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class
from traitlets import Bool, Float

from ipygpu import flags
from ipygpu.doctor import DEFAULT_TIMEOUT
from ipygpu.doctor.facts import live
from ipygpu.errors import IpygpuError
from ipygpu.monitor import DEFAULT_QUIET_AFTER

if TYPE_CHECKING:
    from ipygpu.display.screen import Notebook, Terminal

Method = TypeVar("Method", bound=Callable[..., Any])


def _takes(options: flags.Flags) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        for flag, settings in reversed(options.items()):
            magic_arguments.argument(flag, **settings)(method)
        magic_arguments.magic_arguments()(method)
        return method

    return decorate


def _parse(magic: Any, line: str) -> argparse.Namespace:
    # parse_argstring would leave the quotes on a path that has spaces.
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line, comments=False)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    before_comment = words[: words.index("#")] if "#" in words else words
    magic.parser.allow_abbrev = False  # or a new flag could break a notebook that shortens an old one
    options: argparse.Namespace = magic.parser.parse_args(before_comment)
    return options


@magics_class
class GpuMagics(Magics):
    error_notes = Bool(True, help="Add a note with the likely cause under a GPU error's traceback.").tag(config=True)
    timeout = Float(DEFAULT_TIMEOUT, help="Seconds to wait for the driver, unless --timeout is given.").tag(config=True)
    quiet_after = Float(DEFAULT_QUIET_AFTER, min=0, help="Seconds after the last cell until %gpuwatch pauses.").tag(
        config=True
    )

    @_takes(flags.CHECK)
    @line_magic
    def gpucheck(self, line: str) -> None:
        """Say why this kernel can't use the GPU, with the evidence and the fix.

        It imports no framework and changes nothing in the kernel. It runs your shell's start-up files, to
        compare the kernel with a fresh terminal.
        """
        options = _parse(GpuMagics.gpucheck, line)
        with self._screen() as screen:
            result = flags.check(options, self.timeout, screen)
        if options.require_gpu and not result.gpu_usable:
            raise UsageError("No GPU is usable.")

    @_takes(flags.FIX)
    @line_magic
    def gpufix(self, line: str) -> None:
        """Repair this kernel while it runs or, with --save, write a new kernel that starts repaired.

        It never installs anything, and never edits an existing kernel, your shell's files or site-packages.
        """
        options = _parse(GpuMagics.gpufix, line)
        with self._screen() as screen:
            flags.fix(options, self.timeout, screen)

    @_takes(flags.WATCH)
    @line_magic
    def gpuwatch(self, line: str) -> None:
        """Show who holds each GPU's memory, live, also while a cell runs.

        It pauses a few minutes after the last cell, and resumes with the next. `ipygpu.watch().figure()` charts
        its history.
        """
        from IPython.display import display

        from ipygpu.monitor.panel import Panel

        options = _parse(GpuMagics.gpuwatch, line)
        display(Panel(demo=options.demo, widget=options.widget, quiet_after=self.quiet_after))

    @contextmanager
    def _screen(self) -> Iterator[Notebook | Terminal]:
        from ipygpu.display.screen import Notebook, Terminal

        screen = Notebook() if hasattr(self.shell, "kernel") else Terminal()
        try:
            yield screen
        except (IpygpuError, KeyboardInterrupt) as error:
            screen.clear()
            raise UsageError(str(error) or "Interrupted.") from None

    def _after_cell(self, result: ExecutionResult | None) -> None:
        # Whatever goes wrong here must not add a traceback of ours to the user's cell.
        with suppress(Exception):
            live.observe()
            error = result.error_in_exec if result else None
            if self.error_notes and isinstance(error, Exception) and not isinstance(error, UsageError):
                from ipygpu.doctor import error_notes

                with suppress(KeyboardInterrupt):
                    if note := error_notes.explain(error):
                        with self._screen() as screen:
                            screen.show(note)


def load(shell: InteractiveShell) -> None:
    unload(shell)
    magics = GpuMagics(shell)
    shell.register_magics(magics)
    shell.events.register("post_run_cell", magics._after_cell)


def unload(shell: InteractiveShell) -> None:
    magics = shell.magics_manager.registry.pop(GpuMagics.__name__, None)
    if magics:
        shell.events.unregister("post_run_cell", magics._after_cell)
        shell.configurables.remove(magics)
        for name in magics.magics["line"]:
            shell.magics_manager.magics["line"].pop(name, None)
        if watcher := sys.modules.get("ipygpu.monitor.watcher"):
            watcher.close()
