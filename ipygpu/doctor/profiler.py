"""What a capture asks of the doctor: will the GPU be in it, and if not, why?"""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu.doctor.checking import glance
from ipygpu.doctor.gather.subjects import from_python
from ipygpu.doctor.rules import advice, judge
from ipygpu.doctor.rules.trials import cupti_refusal
from ipygpu.facts import Facts
from ipygpu.findings import Finding

_cleared: dict[str, Facts] = {}


def obstacle(framework: str) -> Finding | None:
    """The reason that CUPTI would not load. Once there is none, it is not looked for again."""
    if framework in _cleared:
        return None
    facts = glance(framework)
    install = facts.installs.get(framework)
    is_missing = any(it.role == "profiler" and not it.ok for it in (install and install.lookups) or ())
    if is_missing and not any(finding.code == "no-gpu" for finding in judge(facts).findings):
        # Only now is the shell worth asking: it may be where CUPTI is.
        for finding in judge(glance(framework, shell=True)).findings:
            if "cupti" in " ".join((finding.title, *finding.evidence)).lower():
                return finding
    _cleared[framework] = facts
    return None


def explain(framework: str, complaints: Sequence[str]) -> Finding | None:
    """Why a capture that was just taken has no GPU events, where the doctor can tell."""
    facts = _cleared.get(framework)
    if facts is None:
        return None
    blockers = [it for it in judge(facts).findings if it.severity == "error" or it.code == "no-gpu"]
    return cupti_refusal(facts, framework, "\n".join(complaints)) or next(iter(blockers), None)


def install_command(packages: Sequence[str], python: str | None = None) -> str:
    """For this environment or another. It pins the frameworks that are there."""
    return advice.install(glance(subject=from_python(python) if python else None), packages)
