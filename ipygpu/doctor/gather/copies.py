"""Looks for CUDA libraries and toolkits wherever people install them."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.facts import Copy, Interpreter, Variables
from ipygpu.frameworks.base.variables import TOOLKIT_VARIABLES
from ipygpu.nvidia.libraries import is_driver, stem_of
from ipygpu.system.files import list_folder
from ipygpu.system.linkage import DamagedError
from ipygpu.system.loader import is_dll, library_path_variable, read_linkage, split_library_path


class _Places(NamedTuple):
    """Patterns for folders."""

    toolkits: tuple[str, ...]
    in_a_toolkit: tuple[str, ...]
    in_wheels: tuple[str, ...]
    system: tuple[str, ...]


_LINUX = _Places(
    toolkits=("/usr/local/cuda*", "/opt/cuda*", "/usr/lib/cuda", "/opt/nvidia/hpc_sdk/*/*/[cm][ua]*/[0-9]*"),
    in_a_toolkit=("lib64", "lib", "extras/CUPTI/lib64", "targets/*/lib"),
    in_wheels=("nvidia/*/lib",),
    system=(
        *("/usr/lib/wsl/lib", "/usr/lib64-nvidia", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib"),
        *("/usr/lib/nvidia*", "/usr/lib/*-linux-gnu/nvidia/current", "/usr/lib/*-linux-gnu", "/usr/lib64"),
    ),
)
_PROGRAMS = glob.escape(os.environ.get("PROGRAMFILES", r"C:\Program Files"))
_WINDOWS = _Places(
    toolkits=(rf"{_PROGRAMS}\NVIDIA GPU Computing Toolkit\CUDA\v*",),
    in_a_toolkit=("bin", "bin/x64", "extras/CUPTI/lib64"),
    in_wheels=("nvidia/*/bin", "nvidia/*/bin/x86_64"),
    # cuDNN's installer has a folder for each CUDA. TensorFlow's guide had users unpack it into C:\tools.
    system=(*(rf"{_PROGRAMS}\NVIDIA\CUDNN\v*\bin{end}" for end in ("", r"\*", r"\*\x64")), r"C:\tools\cuda\bin"),
)
_PLACES = _WINDOWS if sys.platform == "win32" else _LINUX
_NVCC = "nvcc.exe" if sys.platform == "win32" else "nvcc"
_32_BIT_DLL = 0x14C


def _under(folder: str, *patterns: str) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))]


def _own_folders(interpreter: Interpreter) -> list[str]:
    bundled = [folder for checker in frameworks.checkers().values() for folder in checker.library_folders]
    folders = [folder for site in interpreter.path for folder in _under(site, *_PLACES.in_wheels, *bundled)]
    if interpreter.manager in ("conda", "pixi"):
        folders += _under(_conda_root(interpreter.prefix), *_PLACES.in_a_toolkit)
    return [*folders, interpreter.prefix] if sys.platform == "win32" else folders


def _conda_root(prefix: str) -> str:
    """Where conda puts what is not for Python."""
    return os.path.join(prefix, "Library") if sys.platform == "win32" else prefix


def toolkit_roots(interpreter: Interpreter, environments: Iterable[Variables]) -> list[str]:
    """The target's own come first."""
    roots = [root for site in interpreter.path for root in _under(site, "nvidia/cuda_nvcc", "nvidia/cu[0-9]*")]
    roots += map(_conda_root, (interpreter.prefix, interpreter.base_prefix))
    for variables in environments:
        roots += filter(None, map(variables.get, TOOLKIT_VARIABLES))
        folders = variables.get("PATH", "").split(os.pathsep)
        roots += [os.path.dirname(folder) for folder in folders if os.path.exists(os.path.join(folder, _NVCC))]
    roots += [root for pattern in _PLACES.toolkits for root in sorted(glob.glob(pattern), reverse=True)]
    return list(dict.fromkeys(map(os.path.normpath, filter(os.path.isabs, roots))))


def find(interpreter: Interpreter, environments: Iterable[Variables], terminal: Interpreter | None) -> tuple[Copy, ...]:
    """Best first: the target's own, then toolkits and the system, then the terminal's environment."""
    environments = list(environments)
    own = _own_folders(interpreter)
    others = [
        *(folder for env in environments for folder in split_library_path(env.get(library_path_variable(), ""))),
        *(
            folder
            for root in toolkit_roots(interpreter, environments)
            for folder in _under(root, *_PLACES.in_a_toolkit)
        ),
        *(folder for pattern in _PLACES.system for folder in sorted(glob.glob(pattern))),
        *(_own_folders(terminal) if terminal else ()),
    ]
    folders: dict[str, bool] = {}
    for folder in filter(os.path.isabs, own + others):
        folders.setdefault(os.path.realpath(folder), folder in own)
    return tuple(Copy(path, is_own) for folder, is_own in folders.items() for path in _libraries(folder))


def _libraries(folder: str) -> Iterator[str]:
    if os.path.basename(folder) == "stubs":  # for linking only
        return
    for name in list_folder(folder):
        is_candidate = is_dll(name) or (name.startswith(("libcu", "libnv", "libnccl")) and ".so." in name)
        # A forward-compatibility driver works on few machines, so it is never offered.
        if is_candidate and stem_of(name) and not (is_driver(name) and "compat" in folder):
            path = os.path.join(folder, name)
            with suppress(OSError, DamagedError):
                linkage = read_linkage(path)
                if linkage.soname in (name, None) and linkage.machine != _32_BIT_DLL:
                    yield path
