"""Who a process from NVML's lists is. Its PID may be the host's, and mean something else in a container."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ipygpu.system.files import read_text

_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_DRIVER = re.compile(r"/lib(cuda\.so|nvidia-(gl|egl|gpucomp)|(GLX|EGL)_nvidia)|/nvidia_drv\.so")
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class Identity:
    name: str
    user: str | None = None
    """Set for another user's process, of which nothing more is told."""
    lineage: tuple[int, ...] = ()
    """The process, its ancestors and its session's leader."""
    notebook: str | None = None
    """For a kernel or its child: the notebook's name when the kernel started."""


def display_name(pid: int, identity: Identity | None, *, graphics_only: bool = False) -> str:
    """What to call a process, wherever one is shown: `train.ipynb (4242)`, or `python (ada, 4243)` for another user."""
    if identity is None:
        return f"{'desktop' if graphics_only else 'process'} {pid}"
    details = f"{identity.user}, {pid}" if identity.user else str(pid)
    return f"{identity.notebook or identity.name} ({details})"


class Identities:
    """Remembers each process, since reading its memory map is the dearest part of a sample."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[float, float, Identity | None]] = {}

    def of(self, pids: Iterable[int]) -> dict[int, Identity | None]:
        known, now = {}, time.monotonic()
        for pid in set(pids):
            with suppress(psutil.Error, OSError, ValueError):  # it may exit at any point
                process = psutil.Process(pid)
                born, asked, identity = self._known.get(pid, (0.0, 0.0, None))
                if born != process.create_time() or (identity is None and now - asked > _RETRY_SECONDS):
                    born, asked, identity = process.create_time(), now, _identify(process)
                known[pid] = born, asked, identity
        self._known = known
        return {pid: identity for pid, (_, _, identity) in known.items()}


def _identify(process: psutil.Process) -> Identity | None:
    is_own = process.username() == psutil.Process().username()
    if sys.platform == "linux":
        maps = read_text(f"/proc/{process.pid}/maps")
        # Another user's map is closed to us, but outside a container the PID can only be that process.
        if not (_DRIVER.search(maps) if maps else os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE):
            return None
    if not is_own:
        return Identity(process.name(), user=process.username())
    # The script or module says which job it is. Other arguments can hold secrets.
    arguments = process.cmdline()
    module = arguments[2:3] if arguments[1:2] == ["-m"] else []
    script = module or [os.path.basename(it) for it in arguments[1:] if it.endswith(".py") and "=" not in it][:1]
    session = [] if sys.platform == "win32" else [os.getsid(process.pid)]
    lineage = (process.pid, *(parent.pid for parent in process.parents()), *session)
    notebook = None
    with suppress(psutil.AccessDenied):
        notebook = os.path.basename(process.environ().get("JPY_SESSION_NAME", "")) or None
    return Identity(" ".join([process.name(), *script]), lineage=lineage, notebook=notebook)
