"""Checking and saving for a kernel that a server runs. The kernel may be busy, or have no ipygpu."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

import psutil

from ipygpu.doctor import checking
from ipygpu.doctor.gather import subjects
from ipygpu.doctor.repair import saving
from ipygpu.doctor.repair.checks import Checks
from ipygpu.errors import IpygpuError
from ipygpu.system.children import Children
from ipygpu.system.pythons import is_python

_IPYKERNEL = re.compile(r"\bipykernel(_launcher)?\b")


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


def _subject(pid: int | None) -> subjects.Subject:
    """The process that the server started may be a wrapper. A kernel's forks, which look like it, come after it."""
    candidates = []
    with suppress(psutil.Error):
        candidates = [psutil.Process(pid)] if pid else []
    for process in candidates:
        with suppress(psutil.Error):
            if is_python(process.exe()) and _runs_ipykernel(process.cmdline()):
                return subjects.from_pid(process.pid)
        with suppress(psutil.Error):
            candidates += process.children()
    raise IpygpuError(
        "This kernel can't be checked from here, because no ipykernel process on the server's machine belongs to it. "
        "If it is a Python kernel, run %gpucheck in it instead."
    )


def check(pid: int | None) -> dict[str, Any]:
    report = checking.check(_subject(pid), checking.options_for())
    can_save = any(finding.fix.automatic for finding in report.findings if finding.severity != "info")
    return {"report": report.to_dict(), "html": report.to_html(), "can_save": can_save}


def save(pid: int | None) -> dict[str, Any]:
    with Children() as children:
        repair = saving.save(_subject(pid), Checks(checking.options_for(), children), name=None, dry_run=False)
    return {"repair": repair.to_dict(), "html": repair.to_html()}
