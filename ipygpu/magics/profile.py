"""`%%gpuprofile` and `%gpuprofile`."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.core.magic import line_cell_magic, magics_class
from traitlets import Float, Int, Unicode

from ipygpu import flags, session
from ipygpu.magics.arguments import parse, takes
from ipygpu.magics.common import Feature
from ipygpu.profiling import DEFAULT_LOGDIR, DEFAULT_SECONDS, DEFAULT_STEPS

if TYPE_CHECKING:
    from ipygpu.profiling.record.capture import Capture


@magics_class
class ProfileMagics(Feature):
    steps = Int(DEFAULT_STEPS, min=0, help="The default of --steps: steps after the first.").tag(config=True)
    seconds = Float(DEFAULT_SECONDS, min=0, help="Seconds to capture, unless --seconds is given.").tag(config=True)
    logdir = Unicode(DEFAULT_LOGDIR, help="Where captures are kept, unless --logdir is given.").tag(config=True)

    @takes(flags.PROFILE_MAGIC)
    @line_cell_magic
    def gpuprofile(self, line: str, cell: str | None = None) -> object:
        """Capture a cell with its framework's own profiler, and say why it is slow.

        The cell runs once, to its end. Only its first steps or seconds are captured. As a line magic, it opens
        the capture at PATH or, with no PATH, the last one.
        """
        __tracebackhide__ = True
        options = parse(ProfileMagics.gpuprofile, line)
        if cell is None:
            self._open(options)
            return session.current().last_profile if options.output else None
        if options.path:
            raise UsageError("%%gpuprofile takes no PATH. To choose where the capture is saved, use --logdir.")
        value = self._capture(options, cell)
        return session.current().last_profile if options.output else value

    def _open(self, options: argparse.Namespace) -> None:
        from ipygpu.profiling import result

        if (options.framework, options.steps, options.seconds, options.logdir) != (None, None, None, None):
            raise UsageError(
                "--framework, --steps, --seconds and --logdir are for capturing a cell, with %%gpuprofile."
            )
        is_on_screen = session.current().last_profile is not None and not options.path
        if not is_on_screen:
            with self.screen() as screen:
                session.current().last_profile = result.load(options.path or self.logdir, screen.progress)
                screen.clear()
        self._present(options, summary=not (is_on_screen and options.tensorboard))

    def _capture(self, options: argparse.Namespace, cell: str) -> object:
        __tracebackhide__ = True
        from ipygpu.profiling.record import set_up
        from ipygpu.profiling.record.capture import Capture
        from ipygpu.profiling.record.recording import Bounds

        body = self.compile_body(cell, first=set_up.is_set_up)
        with self.screen():
            bounds = Bounds(
                self.steps if options.steps is None else options.steps,
                self.seconds if options.seconds is None else options.seconds,
            )
            capture = Capture(options.framework, bounds, options.logdir or self.logdir)
        body.run_first()
        with self.screen():
            capture.start(body.codes, self.shell.user_ns)
        try:
            value = body()
            capture.finish(failed=False)
        except BaseException:
            capture.finish(failed=True)
            with suppress(UsageError):  # the cell's own error is the one that matters
                self._read(capture)
                options.output = False  # a failed cell returns nothing, so the result is shown here
                self._present(options, summary=True)
            raise
        self._read(capture)
        self._present(options, summary=True)
        return value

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
