"""Profilers log straight to standard error, which Jupyter paints red."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_ROUTINE = re.compile(rb"I\d{4} |[\d-]+ [\d:.]+: I |INFO:[\d-]+ |STAGE:|USDT:|WARNING: All log messages before absl")


@contextmanager
def filter_stderr(profiler_errors: list[str]) -> Iterator[None]:
    """Drop the routine lines and pass on the rest. Those about CUPTI are added to `profiler_errors` too."""
    with ExitStack() as stack:
        with suppress(OSError):  # with no standard error or no room, the lines go where they would have
            original = stack.enter_context(os.fdopen(os.dup(2), "wb", buffering=0))
            log = stack.enter_context(tempfile.TemporaryFile())

            @stack.callback
            def restore() -> None:
                os.dup2(original.fileno(), 2)
                log.seek(0)
                lines = [line for line in log if not _ROUTINE.match(line)]
                about_cupti = [line for line in lines if b"cupti" in line.lower()]
                profiler_errors.extend(line.decode(errors="replace").strip() for line in about_cupti)
                with suppress(OSError):
                    original.write(b"".join(lines))

            os.dup2(log.fileno(), 2)
        yield
