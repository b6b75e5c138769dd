"""Judging: each rule is a pure function from facts to findings. docs/findings.md explains every code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ipygpu.doctor.rules import (
    builds,
    compiler,
    copies,
    devices,
    driver,
    environment,
    libraries,
    resources,
    settings,
    tensorboard,
    trials,
)
from ipygpu.facts import Facts
from ipygpu.findings import Finding, Fix

GpuState = Literal["ready", "blocked", "unknown"]

# Causes come before what they could explain. Findings of one severity keep this order.
RULES: tuple[Callable[[Facts], Iterable[Finding]], ...] = (
    environment.wrong_environment,
    environment.shadowed,
    environment.overwritten,
    driver.no_device,
    driver.nvml,
    builds.cpu_only,
    builds.jax_plugin,
    builds.instructions,
    builds.driver_age,
    libraries.unloadable,
    copies.cudnn,
    copies.overwritten,
    copies.shadowing,
    copies.installed_after_import,
    builds.architecture,
    compiler.tools,
    settings.too_late,
    settings.disabled,
    settings.slips,
    devices.selection,
    devices.ignored,
    devices.memory,
    trials.outcome,
    builds.import_order,
    environment.not_activated,
    environment.commands,
    resources.threads,
    resources.memory,
    tensorboard.health,
)
_RANK = {"error": 0, "warning": 1, "info": 2}
# These are faults of the kernel that no GPU would mend.
_ERRORS_ANYWHERE = ("wrong-environment", "framework-shadowed", "cpu-lacks-avx", "run-failed")


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]
    states: dict[str, GpuState]


def judge(facts: Facts) -> Judgement:
    findings: list[Finding] = []
    unknown = dict(facts.unknown)
    for rule in RULES:
        try:
            findings += rule(facts)
        except Exception as error:  # noqa: BLE001 - one broken rule must not cost the user the others
            unknown[f"the rule {rule.__name__}"] = f"it failed with {type(error).__name__}: {error}"
    findings = _without_repeats(findings)
    findings += settings.stale_listing(facts, findings)
    states = {name: _state(name, facts, findings, unknown) for name in facts.installs}
    findings = [_in_context(finding, facts, findings, states) for finding in findings]
    findings += [_unknown(topic, why) for topic, why in unknown.items()]
    findings = [finding for finding in findings if facts.wanted is None or finding.framework in (None, facts.wanted)]
    states = {name: state for name, state in states.items() if facts.wanted in (None, name)}
    return Judgement(tuple(sorted(findings, key=lambda finding: _RANK[finding.severity])), states)


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """Drop a finding that only restates an earlier, graver one."""
    kept: list[Finding] = []
    for finding in findings:
        graver = [it for it in kept if _RANK[it.severity] < _RANK[finding.severity]]
        blocked = any(it.severity == "error" and it.framework in (None, finding.framework) for it in kept)
        is_echo = finding.framework is None and any(it.code == finding.code for it in graver)
        is_consequence = finding.code in ("cpu-only-build", "run-found-no-gpu") and any(
            it.severity == "error" and it.framework == finding.framework for it in kept
        )
        if not (is_echo or is_consequence or (finding.code == "run-found-no-gpu" and blocked)):
            kept.append(finding)
    return kept


def _state(name: str, facts: Facts, findings: list[Finding], unknown: dict[str, str]) -> GpuState:
    install = facts.installs[name]
    own = [finding for finding in findings if finding.framework in (None, name)]
    if install.build.has_cuda is False or any(it.severity == "error" or it.code == "no-gpu" for it in own):
        return "blocked"
    is_in_doubt = not install.progress.reached("listed") and any(it.code == "setting-too-late" for it in own)
    sees_gpu = bool(facts.gpus or install.progress.gpus) and not is_in_doubt
    is_whole = install.lookups is not None and all(it.ok for it in install.lookups if it.role == "required")
    is_judged = not any(topic.startswith("the rule ") for topic in unknown)
    return "ready" if sees_gpu and is_whole and is_judged and not libraries.awaits_nvml(facts, install) else "unknown"


def _in_context(finding: Finding, facts: Facts, findings: list[Finding], states: dict[str, GpuState]) -> Finding:
    is_spare = finding.framework not in (*facts.imported, facts.wanted) and "ready" in states.values()
    # Keeping TensorFlow off the GPU while it feeds another framework is common, and meant.
    if (finding.code == "cpu-only-build" and is_spare) or (
        finding.code == "gpu-disabled" and "ready" in states.values()
    ):
        return replace(finding, severity="info")
    # With no GPU, this may be a cluster's login node, where the same install is fine to prepare.
    has_no_gpu = any(other.code == "no-gpu" for other in findings)
    if has_no_gpu and finding.severity == "error" and finding.code not in _ERRORS_ANYWHERE:
        return replace(finding, severity="warning")
    return finding


def _unknown(topic: str, why: str) -> Finding:
    is_slow_driver = "within" in why and topic.startswith(("NVML", "CUDA"))
    advice = "A driver can be slow to wake. Check again, or allow longer with --timeout."
    return Finding(
        "unknown",
        "info",
        f"Nothing could be learned about {topic}: {why}.",
        ("effect: this is not counted as a fault, and the rest of the report stands",),
        Fix(advice if is_slow_driver else "Nothing, unless this is the part that you suspect."),
    )
