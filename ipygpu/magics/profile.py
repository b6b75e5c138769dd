"""`%%gpuprofile` and `%gpuprofile`."""

from __future__ import annotations

import argparse
import ast
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.core.magic import line_cell_magic, magics_class
from traitlets import Float, Int, Unicode

from ipygpu import flags, session
from ipygpu.magics.arguments import parse, prepare, takes
from ipygpu.magics.common import Body, Feature, has_top_level_await
from ipygpu.profiling import DEFAULT_LOGDIR, DEFAULT_SECONDS, DEFAULT_STEPS

if TYPE_CHECKING:
    from ipygpu.profiling.record.capture import Capture

_CELL_MAGIC_CALL = "get_ipython().run_cell_magic('gpuprofile', "


@magics_class
class ProfileMagics(Feature):
    steps = Int(DEFAULT_STEPS, min=0, help="The default of --steps: steps after the first.").tag(config=True)
    seconds = Float(DEFAULT_SECONDS, min=0, help="Seconds to capture, unless --seconds is given.").tag(config=True)
    memory = Float(None, min=0, allow_none=True, help="The default of --memory, in megabytes.").tag(config=True)
    logdir = Unicode(DEFAULT_LOGDIR, help="Where captures are kept, unless --logdir is given.").tag(config=True)

    def open(self) -> None:
        self.shell.input_transformers_post.append(self._await_if_needed)

    def close(self) -> None:
        self.shell.input_transformers_post.remove(self._await_if_needed)

    def _await_if_needed(self, lines: list[str]) -> list[str]:
        """A magic can't await, because the kernel's event loop is running it. So such a cell is made to await us."""
        if len(lines) != 1 or not lines[0].startswith(_CELL_MAGIC_CALL):
            return lines
        try:
            line, cell = ast.literal_eval(f"({lines[0].removeprefix(_CELL_MAGIC_CALL)}")
        except (SyntaxError, ValueError, TypeError):
            return lines
        if not (isinstance(cell, str) and self.shell.autoawait and has_top_level_await(self.shell, cell)):
            return lines
        method = "get_ipython().magics_manager.registry['ProfileMagics']._capture_awaiting"
        return [f"await {method}({line!r}, {cell!r})\n"]

    @takes(flags.PROFILE_MAGIC)
    @line_cell_magic
    def gpuprofile(self, line: str, cell: str | None = None) -> object:
        """Time a cell's lines and steps, capture it with its framework's own profiler, and say why it is slow.

        The cell runs once, to its end. The profiler captures only its first steps or seconds. As a line magic, it
        opens the capture at PATH or, with no PATH, the last one. With two paths, it compares them.
        """
        __tracebackhide__ = True
        options = parse(ProfileMagics.gpuprofile, line)
        if cell is None:
            return self._open(options)
        body = self._compile(options, cell, may_await=False)
        with self._captured(options, cell, body, sys._getframe()):
            value = body()
        return session.current().last_profile if options.output else value

    async def _capture_awaiting(self, line: str, cell: str) -> object:
        __tracebackhide__ = True
        prepared = prepare(ProfileMagics.gpuprofile, self.shell, line)
        if prepared is None:
            return None
        options = parse(ProfileMagics.gpuprofile, prepared)
        body = self._compile(options, cell, may_await=True)
        with self._captured(options, cell, body, sys._getframe()):
            value = await body.awaited()
        return session.current().last_profile if options.output else value

    def _open(self, options: argparse.Namespace) -> object:
        from ipygpu.profiling import result

        if {options.framework, options.steps, options.seconds, options.memory, options.logdir} != {None}:
            raise UsageError(
                "--framework, --steps, --seconds, --memory and --logdir are for capturing a cell, with %%gpuprofile."
            )
        if options.after:
            return self._compare(options)
        is_on_screen = session.current().last_profile is not None and not options.path
        if not is_on_screen:
            with self.screen() as screen:
                session.current().last_profile = result.load(options.path or self.logdir, screen.progress)
                screen.clear()
        self._present(options, summary=not (is_on_screen and options.tensorboard))
        return session.current().last_profile if options.output else None

    def _compare(self, options: argparse.Namespace) -> object:
        from ipygpu.profiling import result

        if options.tensorboard:
            raise UsageError("--tensorboard shows one capture. Give it one path.")
        with self.screen() as screen:
            before = result.load(options.path, screen.progress)
            comparison = result.load(options.after, screen.progress).compare(before)
            if options.json or options.output:
                screen.clear()
            if options.json:
                print(json.dumps(comparison.to_dict(), indent=2))
            elif not options.output:
                screen.show(comparison._page())
        return comparison if options.output else None

    def _compile(self, options: argparse.Namespace, cell: str, *, may_await: bool) -> Body:
        __tracebackhide__ = True
        from ipygpu.profiling.record import set_up

        if options.path:
            raise UsageError("%%gpuprofile takes no PATH. To choose where the capture is saved, use --logdir.")
        return self.compile_body(cell, first=set_up.is_set_up, may_await=may_await)

    @contextmanager
    def _captured(self, options: argparse.Namespace, cell: str, body: Body, caller: FrameType) -> Iterator[None]:
        __tracebackhide__ = True
        from ipygpu.profiling.record.capture import Capture
        from ipygpu.profiling.record.recording import Bounds
        from ipygpu.profiling.record.whole_cell import Target

        with self.screen():
            bounds = Bounds(
                self.steps if options.steps is None else options.steps,
                self.seconds if options.seconds is None else options.seconds,
                self.memory if options.memory is None else options.memory,
            )
            capture = Capture(options.framework, bounds, options.logdir or self.logdir)
        began = time.perf_counter_ns()
        body.run_first()
        set_up_ns = time.perf_counter_ns() - began
        with self.screen():
            capture.start(Target(body.codes, self.shell.user_ns, caller, body.suspended, body.file, set_up_ns))
        try:
            yield
            capture.finish(failed=False)
        except BaseException:
            capture.finish(failed=True)
            with suppress(UsageError):  # the cell's own error is the one that matters
                self._read(capture)
                options.output = False  # a failed cell returns nothing, so the result is shown here
                self._present(options, summary=True)
            raise
        self._read(capture)
        capture.profile._compare_with_last_run(self._cell_id(), cell)
        self._present(options, summary=True)

    def _cell_id(self) -> str | None:
        """JupyterLab sends it with each request."""
        request = getattr(self.shell, "parent_header", None) or {}
        identifier = (request.get("metadata") or {}).get("cellId")
        return identifier if isinstance(identifier, str) else None

    def _read(self, capture: Capture) -> None:
        with self.screen() as screen:
            capture.read(screen.progress)
            screen.clear()
        session.current().last_profile = capture.profile

    def _present(self, options: argparse.Namespace, *, summary: bool) -> None:
        profile = session.current().last_profile
        assert profile
        with self.screen():
            if options.json:
                print(json.dumps(profile.to_dict(), indent=2))
            elif summary and not options.output:
                profile._show(hint=not options.tensorboard)
            if options.tensorboard:
                profile.tensorboard()
