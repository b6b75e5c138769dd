"""`--run`: the real run of a framework or a library in a child, with what it printed."""

from __future__ import annotations

import os

from ipygpu import frameworks
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.probes import script
from ipygpu.facts import Build, Trial
from ipygpu.frameworks.base.check import TrialScript
from ipygpu.system.children import Children, records

_KEPT_LINES = 60


def run(trial: TrialScript, subject: Subject, children: Children, timeout: float) -> Trial:
    scratch = children.scratch()
    arguments = [script("run_framework"), trial.path, scratch]
    return _run(arguments, {**trial.variables, "TMPDIR": scratch}, subject, children, timeout)


def run_library(build: Build, subject: Subject, children: Children, timeout: float) -> Trial:
    """One that has no description is only imported, after its framework as its users would."""
    trial = frameworks.checker_of(build.name).trial
    modules = [os.path.basename(build.location)]
    variables = {"TMPDIR": children.scratch()}
    if build.runs_on and (host := frameworks.checkers()[build.runs_on].trial):
        modules.insert(0, build.runs_on)
        variables |= host.variables
    arguments = [script("run_library"), ",".join(modules), trial.path if trial else ""]
    return _run(arguments, variables, subject, children, timeout)


def _run(
    arguments: list[str], variables: dict[str, str], subject: Subject, children: Children, timeout: float
) -> Trial:
    argv = [subject.python, *subject.flags, "-B", *arguments, *subject.preloaded]
    env = subject.env | variables
    outcome = children.run(argv, env=env, cwd=subject.target.cwd, timeout=timeout)
    answer = records(outcome.stdout)
    lines = list(dict.fromkeys(line.strip()[:400] for line in outcome.stderr.splitlines() if line.strip()))
    failure = answer.get("error") or outcome.failure or (None if answer.get("done") else "it ended early")
    return Trial(
        seconds=answer.get("seconds", {}),
        on_gpu=answer.get("on_gpu"),
        failed_stage=answer.get("stage", "import") if failure else None,
        failure=failure,
        timed_out=outcome.status is None,
        differences=answer.get("differences", {}),
        gpu_events=answer.get("gpu_events"),
        log=tuple(lines if len(lines) <= _KEPT_LINES else lines[: _KEPT_LINES // 2] + lines[-_KEPT_LINES // 2 :]),
    )
