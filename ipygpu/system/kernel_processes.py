"""The processes of a kernel that a server started: which one is ipykernel, and which outlive a shutdown."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

from ipygpu.system.files import read_text
from ipygpu.system.pythons import is_python

_IPYKERNEL = re.compile(r"\bipykernel(_launcher)?\b")


def find_ipykernel(pid: int | None) -> int | None:
    """The process that the server started may be a wrapper. A kernel's forks, which look like it, come after it."""
    candidates = []
    with suppress(psutil.Error):
        candidates = [psutil.Process(pid)] if pid else []
    for process in candidates:
        with suppress(psutil.Error):
            if is_python(process.exe()) and _runs_ipykernel(process.cmdline()):
                return process.pid
        with suppress(psutil.Error):
            candidates += process.children()
    return None


def _runs_ipykernel(argv: list[str]) -> bool:
    """Goes by what the interpreter itself runs. A wrapper such as `conda run` names ipykernel only after that."""
    arguments = iter(argv[1:])
    for argument in arguments:
        if argument in ("-W", "-X"):
            next(arguments, None)
        elif argument in ("-c", "-m"):
            return bool(_IPYKERNEL.search(next(arguments, "")))
        elif argument.startswith("-m") or not argument.startswith("-"):
            return bool(_IPYKERNEL.search(os.path.basename(argument.removeprefix("-m"))))
    return False


def survivors(started: int, pids: Iterable[int]) -> list[int]:
    """Those of `pids` that nothing ends when the kernel is shut down. `started` is the process that the server started.

    The server interrupts its process group. ipykernel then ends those of its descendants that are in its own group, and
    on Windows all of them.
    """
    found = []
    kernel_pid = find_ipykernel(started) or started
    for pid in pids:
        with suppress(psutil.Error, OSError):  # it may exit at any point
            if pid not in (started, kernel_pid) and _survives(psutil.Process(pid), psutil.Process(kernel_pid)):
                found.append(pid)
    return found


def _survives(process: psutil.Process, kernel: psutil.Process) -> bool:
    is_descendant = kernel in process.parents()
    if sys.platform == "win32":
        return not is_descendant
    if os.getpgid(process.pid) == os.getpgid(kernel.pid):
        return not is_descendant and _ignores_interrupts(process.pid)
    # `!command` runs in a terminal of its own, and IPython ends it at the interrupt.
    return not (is_descendant and process.terminal() not in (None, kernel.terminal()))


def _ignores_interrupts(pid: int) -> bool:
    """A shell's `&` leaves a process so. Where it can't be read, nothing is promised."""
    mask = re.search(r"^SigIgn:\s*(\w+)", read_text(f"/proc/{pid}/status"), re.MULTILINE)
    return mask is None or bool(int(mask[1], 16) & 1 << (signal.SIGINT - 1))
