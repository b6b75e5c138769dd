"""Running Python processes: the interpreter of one, and the Jupyter server that started a kernel."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from ipygpu.system.files import same_file

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?(\.exe)?", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    python: str | None
    env: Mapping[str, str] = field(repr=False)


def is_python(path: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(path)))


def interpreter_of(program: str, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> str | None:
    """The name that a process was started by. The running file alone would lose a virtual environment."""
    name = argv[0] if argv else ""
    path = os.path.join(cwd, name) if os.sep in name else shutil.which(name, path=env.get("PATH"))
    return os.path.abspath(path) if path and same_file(path, program) else None


def find_server(env: Mapping[str, str]) -> Server | None:
    """Found by JPY_PARENT_PID, because a kernel's parent may be a wrapper."""
    with suppress(KeyError, ValueError, OverflowError, OSError, psutil.Error):
        process = psutil.Process(int(env["JPY_PARENT_PID"]))
        if (variables := process.environ()) and is_python(program := process.exe()):
            return Server(interpreter_of(program, process.cmdline(), variables, process.cwd()), variables)
    return None
