"""A check from start to end: choose the target, gather, optionally run, report."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from ipygpu.doctor import DEFAULT_TIMEOUT, FRAMEWORK_NAMES
from ipygpu.doctor.gather import kernelspecs, subjects, trial
from ipygpu.doctor.gather.gathering import Options, gather, launched
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.report import Report
from ipygpu.doctor.rules.advice import title
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.system.children import Children

_RUN_TIMEOUT_FACTOR = 4
_GLANCE_SECONDS = 5.0


def choose(python: str | os.PathLike[str] | None = None, kernel: str | None = None, pid: int | None = None) -> Subject:
    if sum(choice is not None for choice in (python, kernel, pid)) > 1:
        raise IpygpuError("Choose one target: a Python, a kernel or a process.")
    if python is not None:
        return subjects.from_python(os.fspath(python))
    if kernel is not None:
        return kernelspecs.subject_for(kernelspecs.find(kernel))
    return subjects.this_process() if pid is None else subjects.from_pid(pid)


def options_for(framework: str | None = None, shell: bool = True, timeout: float = DEFAULT_TIMEOUT) -> Options:
    if framework not in (None, *FRAMEWORK_NAMES):
        raise IpygpuError(f"Unknown framework {framework!r}. Choose from {', '.join(FRAMEWORK_NAMES)}.")
    if not (timeout > 0 and math.isfinite(timeout)):
        raise IpygpuError("The time limit must be a number of seconds above zero.")
    return Options(framework, shell, min(timeout, 86_400))


@dataclass(frozen=True)
class Examiner:
    """Gathers facts for one command, which may need several rounds of them."""

    options: Options
    children: Children
    progress: Callable[[Report], None] | None = None

    def facts(self, subject: Subject, *, run: bool = False) -> Facts:
        subject = launched(subject, self.options, self.children)
        facts = gather(subject, self.options, self.children, self._glimpse if self.progress else None)
        # One at a time, so that the footprint on the GPU stays small.
        for name, install in facts.installs.items():
            if run and install.build.is_genuine and self.options.framework in (None, name):
                self._glimpse(replace(facts, pending=(f"{title(name)} to run in a child process",)))
                result = trial.run(name, subject, self.children, self.options.timeout * _RUN_TIMEOUT_FACTOR)
                facts = replace(facts, trials=facts.trials | {name: result})
        return facts

    def _glimpse(self, facts: Facts) -> None:
        if self.progress:
            self.progress(Report(facts))


def check(
    subject: Subject,
    options: Options,
    *,
    run: bool = False,
    verbose: bool = False,
    progress: Callable[[Report], None] | None = None,
) -> Report:
    with Children() as children:
        return Report(Examiner(options, children, progress).facts(subject, run=run), verbose=verbose)


def glance(framework: str | None = None, subject: Subject | None = None, *, shell: bool = False) -> Facts:
    """A quick look, at this process by default, for when the user did not ask for a check."""
    with Children() as children:
        options = Options(framework, shell=shell, timeout=_GLANCE_SECONDS, neighbours=False)
        return Examiner(options, children).facts(subject or subjects.this_process())
