"""Checking and saving for a kernel that a server runs. The kernel may be busy, or have no ipygpu."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import psutil

from ipygpu.doctor import checking
from ipygpu.doctor.facts import subjects
from ipygpu.doctor.repair import saving
from ipygpu.errors import IpygpuError
from ipygpu.system.children import Children


def _subject(pid: int | None) -> subjects.Subject:
    if pid is None:
        raise IpygpuError("This kernel does not run on the server's machine. Run %gpucheck in it instead.")
    # The process that the server started may be a wrapper.
    with suppress(psutil.Error):
        started = psutil.Process(pid)
        for process in (started, *started.children(recursive=True)):
            if subjects.is_python(process.exe()) and process.cmdline()[1:3] != ["-m", "conda"]:
                return subjects.from_pid(process.pid)
    return subjects.from_pid(pid)


def check(pid: int | None) -> dict[str, Any]:
    report = checking.check(_subject(pid), checking.options_for())
    can_save = any(finding.fix.automatic for finding in report.findings if finding.severity != "info")
    return {"report": report.to_dict(), "html": report.to_html(), "can_save": can_save}


def save(pid: int | None) -> dict[str, Any]:
    with Children() as children:
        repair = saving.save(
            _subject(pid), checking.Examiner(checking.options_for(), children), name=None, dry_run=False
        )
    return {"repair": repair.to_dict(), "html": repair.to_html()}
