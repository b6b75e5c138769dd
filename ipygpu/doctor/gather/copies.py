"""Looks for CUDA libraries and toolkits wherever people install them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator

from ipygpu import frameworks
from ipygpu.facts import Copy, Interpreter, Variables
from ipygpu.frameworks.base.variables import TOOLKIT_VARIABLES
from ipygpu.nvidia.libraries import is_driver, stem_of
from ipygpu.system import elf
from ipygpu.system.files import list_folder
from ipygpu.system.loader import split_library_path

_TOOLKITS = ("/usr/local/cuda*", "/opt/cuda*", "/usr/lib/cuda", "/opt/nvidia/hpc_sdk/*/*/[cm][ua]*/[0-9]*")
_IN_A_TOOLKIT = ("lib64", "lib", "extras/CUPTI/lib64", "targets/*/lib")
_SYSTEM_FOLDERS = (
    *("/usr/lib/wsl/lib", "/usr/lib64-nvidia", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib"),
    *("/usr/lib/nvidia*", "/usr/lib/*-linux-gnu/nvidia/current", "/usr/lib/*-linux-gnu", "/usr/lib64"),
)


def _under(folder: str, *patterns: str) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))]


def _own_folders(interpreter: Interpreter) -> list[str]:
    bundled = [folder for checker in frameworks.checkers().values() for folder in checker.library_folders]
    folders = [folder for site in interpreter.path for folder in _under(site, "nvidia/*/lib", *bundled)]
    if interpreter.manager in ("conda", "pixi"):
        folders += _under(interpreter.prefix, *_IN_A_TOOLKIT)
    return folders


def toolkit_roots(interpreter: Interpreter, environments: Iterable[Variables]) -> list[str]:
    """The target's own come first."""
    roots = [root for site in interpreter.path for root in _under(site, "nvidia/cuda_nvcc", "nvidia/cu[0-9]*")]
    roots += [interpreter.prefix, interpreter.base_prefix]
    for variables in environments:
        roots += filter(None, map(variables.get, TOOLKIT_VARIABLES))
        folders = variables.get("PATH", "").split(os.pathsep)
        roots += [os.path.dirname(folder) for folder in folders if os.path.exists(os.path.join(folder, "nvcc"))]
    roots += [root for pattern in _TOOLKITS for root in sorted(glob.glob(pattern), reverse=True)]
    return list(dict.fromkeys(filter(os.path.isabs, roots)))


def find(interpreter: Interpreter, environments: Iterable[Variables], terminal: Interpreter | None) -> tuple[Copy, ...]:
    """Best first: the target's own, then toolkits and the system, then the terminal's environment."""
    environments = list(environments)
    own = _own_folders(interpreter)
    others = [
        *(folder for env in environments for folder in split_library_path(env.get("LD_LIBRARY_PATH", ""))),
        *(folder for root in toolkit_roots(interpreter, environments) for folder in _under(root, *_IN_A_TOOLKIT)),
        *(folder for pattern in _SYSTEM_FOLDERS for folder in sorted(glob.glob(pattern))),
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
        # A forward-compatibility driver works on few machines, so it is never offered.
        if ".so." in name and stem_of(name) and not (is_driver(name) and "compat" in folder):
            path = os.path.join(folder, name)
            try:
                if elf.read(path).soname in (name, None):
                    yield path
            except (OSError, elf.DamagedError):
                continue
