"""A check from start to end: choose the target, gather, optionally run, report."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from ipygpu import frameworks
from ipygpu.doctor import DEFAULT_TIMEOUT
from ipygpu.doctor.gather import kernelspecs, subjects, trial
from ipygpu.doctor.gather.gathering import Options, gather, launched
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.report import Report
from ipygpu.doctor.rules import judge
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts, Trial
from ipygpu.facts.tasks import Reason, Task, Unanswered
from ipygpu.system.children import Children

_Attempt = tuple[str, Callable[[Subject, Children, float], Trial]]
_RUN_TIMEOUT_FACTOR = 4
_MOST_PACKAGES = 100
_PACKAGE_NAME = re.compile(r"\w[\w.-]{0,199}")


def choose(python: str | os.PathLike[str] | None = None, kernel: str | None = None, pid: int | None = None) -> Subject:
    if sum(choice is not None for choice in (python, kernel, pid)) > 1:
        raise IpygpuError("Choose one target: a Python, a kernel or a process.")
    if python is not None:
        return subjects.from_python(os.fspath(python))
    if kernel is not None:
        return kernelspecs.subject_for(kernelspecs.find(kernel))
    return subjects.this_process() if pid is None else subjects.from_pid(pid)


def options_for(
    framework: str | None = None, shell: bool = True, timeout: float = DEFAULT_TIMEOUT, packages: Iterable[str] = ()
) -> Options:
    if framework not in (None, *frameworks.checkers()):
        raise IpygpuError(f"Unknown framework {framework!r}. Choose from {', '.join(frameworks.checkers())}.")
    if not (timeout > 0 and math.isfinite(timeout)):
        raise IpygpuError("The time limit must be a number of seconds above zero.")
    names = (packages,) if isinstance(packages, str) else tuple(packages)
    if len(names) > _MOST_PACKAGES:
        raise IpygpuError(f"Name at most {_MOST_PACKAGES} packages. Without any name, every GPU library is checked.")
    for name in names:
        if not (isinstance(name, str) and _PACKAGE_NAME.fullmatch(name)):
            raise IpygpuError(f"{name!r:.80} is not the name of a package. Give the name alone, such as cupy.")
    return Options(framework, shell, min(timeout, 86_400), packages=names)


@dataclass(frozen=True)
class Gatherer:
    """Gathers facts for one command, which may need several rounds of them."""

    options: Options
    children: Children
    progress: Callable[[Report], None] | None = None

    def facts(self, subject: Subject, *, run: bool = False) -> Facts:
        subject = launched(kernelspecs.with_wrapper(subject), self.options, self.children)
        facts = gather(subject, self.options, self.children, self._show_progress if self.progress else None)
        # One at a time, so that the footprint on the GPU stays small.
        for trials in (_framework_trials, _library_trials) if run else ():
            for name, attempt in trials(facts):
                running = Unanswered(Task.TRIAL, Reason.PENDING, about=frameworks.title(name))
                self._show_progress(replace(facts, unanswered=(*facts.unanswered, running)))
                result = attempt(subject, self.children, self.options.timeout * _RUN_TIMEOUT_FACTOR)
                facts = replace(facts, trials=facts.trials | {name: result})
        return facts

    def _show_progress(self, facts: Facts) -> None:
        if self.progress:
            self.progress(Report(facts))


def _framework_trials(facts: Facts) -> Iterator[_Attempt]:
    for name, install in facts.wanted_installs.items():
        script = frameworks.checkers()[name].trial
        if script and install.build.is_genuine and (name in facts.asked or not facts.asked):
            yield name, partial(trial.run, script)


def _library_trials(facts: Facts) -> Iterator[_Attempt]:
    """Those that were named or, without names, those that may use the GPU. A framework that failed blocks its own."""
    for name, state in judge(facts).libraries.items():
        build = facts.libraries[name].build
        if name in facts.asked or not (facts.asked or build.is_optional or state == "blocked"):
            yield name, partial(trial.run_library, build)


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
