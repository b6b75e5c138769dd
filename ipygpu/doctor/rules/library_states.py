"""Whether each lesser library can use the GPU, and how much its faults count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from ipygpu.facts import Facts
from ipygpu.findings import Finding

GpuState = Literal["ready", "blocked", "unknown"]

BREAK_THE_IMPORT = ("package-mismatch", "requirement-unmet", "keras-backend-missing", "framework-shadowed")


def state(name: str, facts: Facts, findings: Sequence[Finding], frameworks: Mapping[str, GpuState]) -> GpuState:
    library = facts.libraries[name]
    build = library.build
    own = [finding for finding in findings if finding.framework in (None, name)]
    host = frameworks.get(build.runs_on, "blocked") if build.runs_on else "ready"
    if build.has_cuda is False or any(finding.severity == "error" or finding.code == "no-gpu" for finding in own):
        return "blocked"
    trial = facts.trials.get(name)
    if trial and trial.on_gpu:
        return "ready"
    if host != "ready":
        return host
    is_judged = library.has_required_libraries and not library.doubt and (build.has_cuda or build.runs_on)
    return "ready" if is_judged and (facts.gpus or build.runs_on) else "unknown"


def hosts_of_asked(facts: Facts) -> list[str | None]:
    """The frameworks on which the libraries that the user named run."""
    return [facts.libraries[name].build.runs_on for name in facts.asked if name in facts.libraries]


def weighed(finding: Finding, facts: Facts, *, has_gpu: bool) -> Finding:
    """What the user asked about counts in full. A fault of anything else is at most a warning."""
    name = finding.framework
    if name is None or name in facts.asked or finding.severity == "info":
        return finding
    if name not in facts.libraries:
        return replace(finding, severity="warning") if facts.asked and name not in hosts_of_asked(facts) else finding
    matters = finding.code in BREAK_THE_IMPORT or (has_gpu and not facts.libraries[name].build.is_optional)
    return replace(finding, severity="warning" if matters else "info")


def attributed(finding: Finding, facts: Facts) -> Finding:
    """The rules put a library's name where a framework's goes. To a user's program, that is always a framework's."""
    name = finding.framework
    is_library = name in facts.libraries or finding.code == "package-missing"
    return replace(finding, framework=None, library=name) if is_library else finding
