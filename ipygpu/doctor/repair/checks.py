"""The checks that one repair makes: of its target as it is, and of the target as it would be after a change."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ipygpu.display.page import Mark, Page
from ipygpu.doctor.checking import Gatherer
from ipygpu.doctor.gather.gathering import Options
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.report import Report
from ipygpu.doctor.rules import judge
from ipygpu.facts import Facts
from ipygpu.frameworks.base.fixes import AutomaticFix
from ipygpu.nvidia.libraries import stem_of
from ipygpu.results import Showable
from ipygpu.system.children import Children
from ipygpu.system.files import list_folder

MAX_ROUNDS = 5
"""One repair can uncover the next: another interpreter, then its activation, then a library, then its parts."""


@dataclass(frozen=True)
class Checks:
    options: Options
    children: Children
    on_progress: Callable[[Showable], None] | None = None

    def actual(self, subject: Subject) -> Facts:
        """While this check is slow, the user sees what it has found so far."""
        return Gatherer(self.options, self.children, self.on_progress).facts(subject)

    def simulated(self, subject: Subject) -> Facts:
        """What this check finds is not true of the user's kernel, so they see only that work is going on."""
        return Gatherer(self.options, self.children, self._show_planning).facts(subject)

    def _show_planning(self, _: Report) -> None:
        if self.on_progress:
            self.on_progress(_Planning())


class _Planning(Showable):
    def _page(self) -> Page:
        return Page(Mark("pending", "Working out the repair. Nothing has been changed yet."))


def automatic_fixes(facts: Facts) -> list[AutomaticFix]:
    """The fixes that these facts call for, and that a repair can carry out."""
    fixes = (finding.fix for finding in judge(facts).findings if isinstance(finding.fix, AutomaticFix))
    return [replace(fix, libraries=(*fix.libraries, *_nvrtc_builtins(fix.libraries))) for fix in fixes]


def _nvrtc_builtins(libraries: Iterable[str]) -> list[str]:
    """NVRTC opens this second file by name when it first compiles, and does not look in its own folder."""
    folders = (os.path.dirname(path) for path in libraries if stem_of(path) == "nvrtc")
    files = ((folder, name) for folder in folders for name in list_folder(folder))
    return [os.path.join(*file) for file in files if re.fullmatch(r"libnvrtc-builtins\.so\.\d+\.\d+", file[1])]
