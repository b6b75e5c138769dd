"""Whether progress can be shown without ending up in what the user keeps."""

from __future__ import annotations

import functools
import os
import re
import sys
from contextlib import suppress

# These print each output once, or only save the finished notebook.
_PROGRAMS_WITHOUT_UPDATES = re.compile(
    r"jupyter[-_](run|console|qtconsole|nbconvert|execute)|jupyter_client\.runapp|qtconsole|nbconvert|papermill"
)


def fits_terminal() -> bool:
    """False where standard error is a pipe, a file or `%%capture`."""
    return sys.stderr is not None and sys.stderr.isatty()


def fits_kernel() -> bool:
    """False where the result could not replace it."""
    from IPython import get_ipython
    from IPython.core.displaypub import CapturingDisplayPublisher

    is_captured = isinstance(getattr(get_ipython(), "display_pub", None), CapturingDisplayPublisher)
    return not is_captured and _launcher_shows_updates()


@functools.cache
def _launcher_shows_updates() -> bool:
    """A kernel is not told what its front end can do, so this goes by the program that started the kernel."""
    import psutil

    with suppress(KeyError, ValueError, OverflowError, psutil.Error):
        arguments = psutil.Process(int(os.environ["JPY_PARENT_PID"])).cmdline()
        program = next((argument for argument in arguments[1:] if not argument.startswith("-")), "")
        return not _PROGRAMS_WITHOUT_UPDATES.fullmatch(os.path.basename(program))
    return True
