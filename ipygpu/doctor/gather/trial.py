"""`--run`: a framework's real run in a child, with what it printed."""

from __future__ import annotations

from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.probes import script
from ipygpu.facts import Trial
from ipygpu.frameworks.base.check import TrialScript
from ipygpu.system.children import Children, records

_KEPT_LINES = 60


def run(trial: TrialScript, subject: Subject, children: Children, timeout: float) -> Trial:
    scratch = children.scratch()
    argv = [
        subject.python,
        *subject.flags,
        "-B",
        script("run_framework"),
        trial.path,
        scratch,
        *subject.preloaded,
    ]
    env = {**subject.env, **trial.variables, "TMPDIR": scratch}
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
