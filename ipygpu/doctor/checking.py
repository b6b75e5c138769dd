"""A check from start to end: choose the target, gather, optionally run, report."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from ipygpu import frameworks
from ipygpu.doctor import DEFAULT_TIMEOUT
from ipygpu.doctor.gather import kernelspecs, subjects, trial
from ipygpu.doctor.gather.gathering import Options, gather, launched
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.report import Report
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.facts.tasks import Reason, Task, Unanswered
from ipygpu.system.children import Children

_RUN_TIMEOUT_FACTOR = 4


def choose(python: str | os.PathLike[str] | None = None, kernel: str | None = None, pid: int | None = None) -> Subject:
    if sum(choice is not None for choice in (python, kernel, pid)) > 1:
        raise IpygpuError("Choose one target: a Python, a kernel or a process.")
    if python is not None:
        return subjects.from_python(os.fspath(python))
    if kernel is not None:
        return kernelspecs.subject_for(kernelspecs.find(kernel))
    return subjects.this_process() if pid is None else subjects.from_pid(pid)


def options_for(framework: str | None = None, shell: bool = True, timeout: float = DEFAULT_TIMEOUT) -> Options:
    if framework not in (None, *frameworks.checkers()):
        raise IpygpuError(f"Unknown framework {framework!r}. Choose from {', '.join(frameworks.checkers())}.")
    if not (timeout > 0 and math.isfinite(timeout)):
        raise IpygpuError("The time limit must be a number of seconds above zero.")
    return Options(framework, shell, min(timeout, 86_400))


@dataclass(frozen=True)
class Gatherer:
    """Gathers facts for one command, which may need several rounds of them."""

    options: Options
    children: Children
    progress: Callable[[Report], None] | None = None

    def facts(self, subject: Subject, *, run: bool = False) -> Facts:
        subject = launched(subject, self.options, self.children)
        facts = gather(subject, self.options, self.children, self._show_progress if self.progress else None)
        # One at a time, so that the footprint on the GPU stays small.
        for name, install in facts.wanted_installs.items():
            script = frameworks.checkers()[name].trial
            if run and script and install.build.is_genuine:
                running = Unanswered(Task.TRIAL, Reason.PENDING, about=frameworks.title(name))
                self._show_progress(replace(facts, unanswered=(*facts.unanswered, running)))
                result = trial.run(script, subject, self.children, self.options.timeout * _RUN_TIMEOUT_FACTOR)
                facts = replace(facts, trials=facts.trials | {name: result})
        return facts

    def _show_progress(self, facts: Facts) -> None:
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
        return Report(Gatherer(options, children, progress).facts(subject, run=run), verbose=verbose)
