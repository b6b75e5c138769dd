"""Works out the least change to a kernel's start that mends it, by checking each candidate."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace

from ipygpu.doctor.checking import Examiner
from ipygpu.doctor.gather import interpreters
from ipygpu.doctor.gather.subjects import Subject, with_loader_variables
from ipygpu.doctor.launcher import Launch, activation_sources
from ipygpu.doctor.repair import effects
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts, Target
from ipygpu.nvidia.catalog import LOADER_VARIABLES, TOOLKIT_VARIABLES
from ipygpu.system.loader import split_library_path

_FROM_A_TERMINAL = (*LOADER_VARIABLES, *TOOLKIT_VARIABLES, "XLA_FLAGS", "CONDA_PREFIX", "VIRTUAL_ENV")


def restarted(subject: Subject) -> Subject:
    """The subject as a new kernel. A library path that was set too late stays in view as a source of cures."""
    target = Target("kernel", subject.target.cwd, is_kernel=True, kernel_name=subject.target.kernel_name)
    now = with_loader_variables(subject.started, subject.now or subject.started)
    return Subject(target, subject.python, subject.started, now, subject.flags, subject.server)


def _under_a_bare_server(subject: Subject, own: Mapping[str, str]) -> Subject:
    """Run from a terminal, we have its variables. The server that will start the kernel may have none of them."""
    started = {name: value for name, value in subject.started.items() if name not in _FROM_A_TERMINAL or name in own}
    started |= {name: value for name, value in own.items() if name in _FROM_A_TERMINAL}
    if sys.platform != "win32" and "PATH" not in own:
        started["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    return replace(subject, started=started, now=with_loader_variables(started, subject.started))


def plan(subject: Subject, launch: Launch, own_env: Mapping[str, str], examiner: Examiner) -> tuple[Launch, Facts]:
    """The launch, and the facts of a kernel that starts with it. `own_env` is what its spec sets already."""
    scenarios = [restarted(subject)]
    is_running_kernel = subject.target.kind == "this" and subject.target.is_kernel
    if not is_running_kernel and "JPY_PARENT_PID" not in subject.started:
        scenarios.append(_under_a_bare_server(scenarios[0], own_env))
        if not _starts(launch, scenarios[1], examiner):  # a cluster's Python may need its modules' libraries
            folders = tuple(filter(os.path.isdir, split_library_path(subject.started.get("LD_LIBRARY_PATH", ""))))
            launch = replace(
                launch, prepend=launch.prepend | {"LD_LIBRARY_PATH": folders} if folders else launch.prepend
            )
    before = facts = [_try(launch, scenario, examiner) for scenario in scenarios]
    for _ in range(effects.ROUNDS):
        extended = launch
        for outcome in facts:
            extended = _extended(extended, outcome) if extended.python == launch.python else extended
        if extended == launch:
            break
        launch = extended
        facts = [_try(launch, scenario, examiner) for scenario in scenarios]
    if victim := next(filter(None, map(effects.made_worse, before, facts)), None):
        raise IpygpuError(
            f"Nothing was saved: the repair would break {victim}. Give each framework its own environment."
        )
    return launch, facts[0]


def _starts(launch: Launch, scenario: Subject, examiner: Examiner) -> bool:
    started = launch.applied_to(scenario.started)
    try:
        interpreters.describe(replace(scenario, started=started, now=None), examiner.children, examiner.options.timeout)
    except IpygpuError:
        return False
    return True


def _try(launch: Launch, scenario: Subject, examiner: Examiner) -> Facts:
    links = examiner.children.scratch()
    for path in launch.links:
        os.symlink(path, os.path.join(links, os.path.basename(path)))
    return examiner.facts(replace(scenario, python=launch.python, launch=launch.with_links_in(links)))


def _extended(launch: Launch, facts: Facts) -> Launch:
    remedies = effects.remedies(facts)
    if python := next((remedy.python for remedy in remedies if remedy.python), None):
        return Launch(python)
    prefix = facts.interpreter.prefix
    has_hooks = any(map(os.path.exists, activation_sources(prefix)))
    if remedies and has_hooks and not launch.activate and sys.platform != "win32" and shutil.which("bash"):
        return replace(launch, activate=prefix)  # it may mend the rest, so look again before adding more

    cures = [path for remedy in remedies for path in remedy.libraries]
    on_windows = facts.host.system == "Windows"
    links = [path for path in cures if not on_windows and effects.harm_of(os.path.dirname(path), cures, facts)]
    folders = [os.path.dirname(path) for path in cures if path not in links]
    programs = [folder for remedy in remedies for folder in remedy.programs]
    additions = {"PATH": programs + folders} if on_windows else {"PATH": programs, "LD_LIBRARY_PATH": folders}
    prepend = {name: tuple(dict.fromkeys([*launch.prepend.get(name, ()), *more])) for name, more in additions.items()}
    return replace(
        launch,
        prepend={name: folders for name, folders in prepend.items() if folders},
        assign=launch.assign | {name: value for remedy in remedies for name, value in remedy.variables.items()},
        links=tuple(sorted({os.path.basename(path): path for path in (*links, *launch.links)}.values())),
    )
