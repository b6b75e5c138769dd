"""Checking and saving for a kernel that a server runs. The kernel may be busy, or have no ipygpu."""

from __future__ import annotations

from typing import Any

from ipygpu.doctor import checking
from ipygpu.doctor.gather import subjects
from ipygpu.doctor.repair import saving
from ipygpu.doctor.repair.checks import Checks
from ipygpu.doctor.repair.result import Repair
from ipygpu.errors import IpygpuError
from ipygpu.system.children import Children
from ipygpu.system.kernel_processes import find_ipykernel


def _subject(pid: int | None) -> subjects.Subject:
    if kernel := find_ipykernel(pid):
        return subjects.from_pid(kernel)
    raise IpygpuError(
        "This kernel can't be checked from here, because no ipykernel process on the server's machine belongs to it. "
        "If it is a Python kernel, run %gpucheck in it instead."
    )


def check(pid: int | None) -> dict[str, Any]:
    subject = _subject(pid)
    report = checking.check(subject, checking.options_for())
    has_repair = any(finding.fix.automatic for finding in report.findings if finding.severity != "info")
    return {
        "report": report.to_dict(),
        "html": report.to_html(),
        "markdown": report.to_markdown(),
        "can_save": has_repair and _would_save(subject),
    }


def save(pid: int | None) -> dict[str, Any]:
    repair = _save(_subject(pid), dry_run=False)
    return {"repair": repair.to_dict(), "html": repair.to_html()}


def _would_save(subject: subjects.Subject) -> bool:
    """A dry run meets every refusal that the real one would."""
    try:
        _save(subject, dry_run=True)
    except IpygpuError:
        return False
    return True


def _save(subject: subjects.Subject, *, dry_run: bool) -> Repair:
    with Children() as children:
        return saving.save(subject, Checks(checking.options_for(), children), name=None, dry_run=dry_run)
