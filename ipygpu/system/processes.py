"""Who a process from NVML's lists is. Its PID may be the host's, and mean something else in a container."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from ipygpu.system.files import read_text

_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_DRIVER = re.compile(r"/lib(cuda\.so|nvidia-(gl|egl|gpucomp)|(GLX|EGL)_nvidia)|/nvidia_drv\.so")
_RETRY_SECONDS, _RETRIES_AT_ONCE = 5, 5
_PYTHON = re.compile(r"i?python|jupyter|pt_|torchrun", re.IGNORECASE)  # PyTorch renames its processes to pt_...
# Linux cuts a name to 15 characters.
_SYSTEM = re.compile(
    r"(explorer|dwm|csrss|winlogon|svchost|system|x|xorg|xwayland|xvnc|mutter|plasmashell|cinnamon|sway|hyprland|weston"
    r"|(gnome-|kwin|xfwm|cosmic-|gdm|sddm|nvidia-|nv-|dcgm|nvcontainer|nvdisplay).*)(\.exe)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Identity:
    name: str
    user: str | None = None
    """Set for another user's process, of which nothing more is told."""
    lineage: tuple[int, ...] = ()
    """The process, its ancestors and its session's leader."""
    notebook: str | None = None
    """For a kernel or its child: the notebook's name when the kernel started."""
    is_kernels_child: bool = False
    """Whether it is a program that a kernel started. That kernel may be gone."""


def display_name(pid: int, identity: Identity | None, *, graphics_only: bool = False) -> str:
    """What to call a process, wherever one is shown: `train.ipynb (4242)`, or `python (ada, 4243)` for another user."""
    if identity is None:
        return f"{'desktop' if graphics_only else 'process'} {pid}"
    details = f"{identity.user}, {pid}" if identity.user else str(pid)
    if identity.notebook and identity.is_kernels_child:
        return f"{identity.name} from {identity.notebook} ({details})"
    return f"{identity.notebook or identity.name} ({details})"


def is_system(identity: Identity | None) -> bool:
    """Whether it is a well-known part of the desktop, the operating system or the driver."""
    return identity is not None and bool(_SYSTEM.fullmatch(identity.name))


def is_job(identity: Identity | None, *, may_draw: bool) -> bool:
    """Whether it is someone's computation, and so may be named in advice to shut something down.

    No list has every part of every desktop. So a process that may be drawing on the screen counts only if it is Python.
    On Windows that is any process: NVML gives none a size, and lists the desktop's among those that compute.
    """
    if identity is None or is_system(identity):
        return False
    return not may_draw or identity.notebook is not None or bool(_PYTHON.match(identity.name))


class _Known(NamedTuple):
    started_at: float
    identified_at: float
    identity: Identity | None
    folder: tuple[int, int] | None


class Identities:
    """Remembers each process, since reading its memory map is the slowest part of a sample."""

    def __init__(self) -> None:
        self._known: dict[int, _Known] = {}

    def of(self, pids: Iterable[int]) -> dict[int, Identity | None]:
        self._forget_some_strangers()
        known = {}
        for pid in set(pids):
            with suppress(psutil.Error, OSError, ValueError):  # it may exit at any point
                known[pid] = self._look_up(pid)
        self._known = known
        return {pid: process.identity for pid, process in known.items()}

    def _forget_some_strangers(self) -> None:
        """A process that could not be identified is tried again, but only a few are at a time."""
        strangers = sorted((known.identified_at, pid) for pid, known in self._known.items() if known.identity is None)
        for identified_at, pid in strangers[:_RETRIES_AT_ONCE]:
            if time.monotonic() - identified_at > _RETRY_SECONDS:
                del self._known[pid]

    def _look_up(self, pid: int) -> _Known:
        known, folder = self._known.get(pid), _folder_of(pid)
        if known and folder and known.folder == folder:
            return known
        process = psutil.Process(pid)
        if known and known.started_at == process.create_time():  # or the PID has been reused
            return known._replace(folder=folder)
        return _Known(process.create_time(), time.monotonic(), _identify(process), folder)


def _folder_of(pid: int) -> tuple[int, int] | None:
    """What marks its folder in /proc. A later process with this PID gets another, and this is cheap to ask."""
    if sys.platform != "linux":
        return None
    folder = os.stat(f"/proc/{pid}")
    return folder.st_ino, folder.st_ctime_ns


def _identify(process: psutil.Process) -> Identity | None:
    if sys.platform == "linux" and not _may_be_gpu_process(process.pid):
        return None
    if process.username() != psutil.Process().username():
        return Identity(process.name(), user=process.username())
    script = _script_in(process.cmdline())
    name = f"{process.name()} {script}" if script else process.name()
    lineage = [process.pid, *(parent.pid for parent in process.parents())]
    if sys.platform != "win32":
        lineage.append(os.getsid(process.pid))
    variables: dict[str, str] = {}
    with suppress(psutil.AccessDenied):
        variables = process.environ()
    notebook = os.path.basename(variables.get("JPY_SESSION_NAME", "")) or None
    return Identity(name, None, tuple(lineage), notebook, is_kernels_child(process, variables))


def is_kernels_child(process: psutil.Process, variables: Mapping[str, str]) -> bool:
    """It has inherited a kernel's variables, but the server did not start it, and it is no ipykernel."""
    server = variables.get("JPY_PARENT_PID")
    return server is not None and server != str(process.ppid()) and "ipykernel" not in " ".join(process.cmdline())


def _may_be_gpu_process(pid: int) -> bool:
    if maps := read_text(f"/proc/{pid}/maps"):
        return bool(_DRIVER.search(maps))
    # Another user's map is closed to us, but outside a container the PID can only be that process.
    return os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE


def _script_in(arguments: list[str]) -> str | None:
    """The script or module says which job it is. Other arguments can hold secrets."""
    if len(arguments) > 2 and arguments[1] == "-m":
        return arguments[2]
    scripts = (argument for argument in arguments[1:] if argument.endswith(".py") and "=" not in argument)
    return next(map(os.path.basename, scripts), None)
