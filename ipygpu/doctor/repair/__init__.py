"""Acting on a check: repair this process, save a kernel that starts repaired, or remove a saved kernel."""

from __future__ import annotations

import os
from collections.abc import Callable

from ipygpu.doctor import checking
from ipygpu.doctor.gather.gathering import Options
from ipygpu.doctor.repair import live, saving, undoing
from ipygpu.doctor.repair.checks import Checks
from ipygpu.doctor.repair.result import Repair
from ipygpu.errors import IpygpuError
from ipygpu.results import Showable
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
    progress: Callable[[Showable], None] | None = None,
) -> Repair:
    if save and undo:
        raise IpygpuError("Choose either to save or to undo.")
    if undo:
        return undoing.undo(name=name, python=python, kernel=kernel, dry_run=dry_run)
    subject = checking.choose(python=python, kernel=kernel)
    with Children() as children:
        checks = Checks(options, children, progress)
        if save or name is not None or subject.target.kind != "this":
            return saving.save(subject, checks, name=name, dry_run=dry_run)
        return live.repair(subject, checks, dry_run=dry_run)
