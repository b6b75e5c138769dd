"""Acting on a report: mend this process, save a kernel that starts mended, or remove one."""

from __future__ import annotations

import os
from collections.abc import Callable

from ipygpu.doctor import checking
from ipygpu.doctor.gather.gathering import Options
from ipygpu.doctor.repair import running, saving
from ipygpu.doctor.repair.result import Repair
from ipygpu.doctor.report import Report
from ipygpu.errors import IpygpuError
from ipygpu.system.children import Children


def fix(
    options: Options,
    *,
    save: bool = False,
    undo: bool = False,
    dry_run: bool = False,
    name: str | None = None,
    python: str | os.PathLike[str] | None = None,
    kernel: str | None = None,
    progress: Callable[[Report], None] | None = None,
) -> Repair:
    if save and undo:
        raise IpygpuError("Choose either to save or to undo.")
    if undo:
        return saving.undo(name=name, python=python, kernel=kernel, dry_run=dry_run)
    subject = checking.choose(python=python, kernel=kernel)
    with Children() as children:
        examiner = checking.Examiner(options, children, progress)
        if save or name is not None or subject.target.kind != "this":
            return saving.save(subject, examiner, name=name, dry_run=dry_run)
        return running.mend(subject, examiner, dry_run=dry_run)
