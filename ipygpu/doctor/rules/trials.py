"""What `--run` showed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ipygpu import frameworks
from ipygpu.doctor import cupti_errors
from ipygpu.doctor.rules import driver_fixes
from ipygpu.doctor.rules.devices import visible_cards
from ipygpu.facts import Facts, Trial
from ipygpu.findings import Evidence, Finding, Fix

_TOLERANCE = 0.01  # GPUs multiply in TF32 by default, which keeps about three digits
_SLOW_SECONDS = 30.0
_ROUTINE = re.compile(r"I\d{4} |\d{4}-\d\d-\d\d [\d:.]+: I |INFO|STAGE:|USDT:")
_NO_ROOM = re.compile(
    r"out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|ALLOC_FAILED|busy or unavailable|DEVICE_UNAVAILABLE"
)


def is_harmless(framework: str, line: str) -> bool:
    script = frameworks.checker_of(framework).trial
    return script is not None and any(re.search(pattern, line) for pattern in script.harmless_log_lines)


def is_routine(line: str) -> bool:
    return bool(_ROUTINE.match(line))


def is_proof(trial: Trial) -> bool:
    if "first operation" in trial.seconds:  # a library's trial checks its own result
        return bool(trial.on_gpu)
    return bool(trial.on_gpu) and len(trial.differences) == 2 and max(trial.differences.values()) <= _TOLERANCE


def _errors(framework: str, trial: Trial) -> tuple[Evidence, ...]:
    lines = [line for line in trial.log if not (is_harmless(framework, line) or is_routine(line))]
    logged = tuple(Evidence("log", line) for line in lines[:4])
    return (Evidence("error", trial.failure), *logged) if trial.failure else logged


def outcome(facts: Facts) -> Iterator[Finding]:
    for name, trial in facts.trials.items():
        if finding := _result(facts, name, trial):
            yield finding
        stage, seconds = max(trial.seconds.items(), key=lambda timing: timing[1], default=("", 0.0))
        if seconds > _SLOW_SECONDS:
            evidence = tuple(Evidence(step, f"{taken:.1f} s") for step, taken in trial.seconds.items())
            title = f"{frameworks.title(name)} took {seconds:.0f} s for its {stage}."
            yield Finding("slow-start", "warning", title, evidence, _speed_up(facts, stage), name)


def _speed_up(facts: Facts, stage: str | None) -> Fix:
    if stage == "import":
        return Fix("A slow or networked disk is the usual cause. Put the environment on a local one.")
    if stage == "device start":
        return driver_fixes.start_faster(facts)
    return Fix("The driver is probably compiling code for this GPU. Use a build made for it.")


def _result(facts: Facts, name: str, trial: Trial) -> Finding | None:
    who, stage, errors = frameworks.title(name), trial.failed_stage, _errors(name, trial)
    if wrong := {operation: error for operation, error in trial.differences.items() if error > _TOLERANCE}:
        evidence = tuple(Evidence(operation, f"off by {error:.1%}") for operation, error in wrong.items())
        fix = Fix("Try another driver or GPU: this points at faulty hardware or a broken library.")
        return Finding("run-wrong-result", "error", f"{who} got a different result on the GPU.", evidence, fix, name)
    if trial.timed_out:
        fix = _speed_up(facts, stage)
        fix = replace(fix, text=f"Allow longer with --timeout. {fix.text}")
        title = f"{who} was still at its {stage} when time ran out."
        return Finding("run-inconclusive", "warning", title, errors, fix, name)
    if stage not in (None, "import", "profile") and _is_gpu_taken(facts, trial):
        title = f"{who} could not be tried: the GPU is full, or another process has it in exclusive mode."
        return Finding("run-inconclusive", "warning", title, errors, Fix("Free the GPU and run the check again."), name)
    if stage not in (None, "profile"):
        fix = Fix("Fix the findings above. If there are none, the error here is the best lead.")
        return Finding("run-failed", "error", f"{who} failed at its {stage}.", errors, fix, name)
    if trial.on_gpu is False and facts.gpus:
        fix = Fix("ipygpu found no cause for this, so please report it with the output of --markdown.")
        return Finding("run-found-no-gpu", "error", f"{who} ran on the CPU: it saw no GPU.", errors, fix, name)
    was_profiled = trial.on_gpu and name in facts.installs
    return _empty_profile(facts, name, trial) if was_profiled and not trial.gpu_events else None


def _is_gpu_taken(facts: Facts, trial: Trial) -> bool:
    is_exclusive = any(card.compute_mode and card.processes for card in visible_cards(facts)[:1])
    return is_exclusive or any(map(_NO_ROOM.search, (trial.failure or "", *trial.log)))


def _empty_profile(facts: Facts, name: str, trial: Trial) -> Finding | None:
    log = "\n".join((trial.failure or "", *trial.log))
    if refusal := cupti_refusal(facts, name, log):
        return refusal
    if not all(lookup.ok for lookup in facts.installs[name].lookups or ()):
        return None  # the library's own finding is the cause
    title = f"{frameworks.title(name)} computes on the GPU, but its profile has no GPU events."
    if error := cupti_errors.first(log):
        fix = Fix(f"CUPTI returned {error}. ipygpu knows no cause for that, so the error is the best lead.")
    else:
        fix = Fix(f"CUPTI may be newer than the driver, so {driver_fixes.update(facts)}.")
    return Finding("profile-empty", "warning", title, _errors(name, trial), fix, name)


def cupti_refusal(facts: Facts, framework: str | None, log: str) -> Finding | None:
    """RmProfilingAdminOnly is set on most machines and tracing still works, so it only explains an error."""
    error = cupti_errors.refusal(log)
    if error is None:
        return None
    evidence = [Evidence("error", error), Evidence("effect", "training works, but profiles have no GPU events")]
    if "SUBSCRIBERS" in error:
        why = "another profiler is attached"
        fix = Fix("Stop the other one: Nsight, DCGM, or another framework's.")
    elif "VIRTUALIZED" in error or any(card.is_virtual for card in visible_cards(facts)):
        why = "this is a virtual GPU"
        fix = Fix("Ask your administrator to enable profiling for this virtual machine.")
    else:
        if facts.host.profiling_admin_only:
            evidence.append(Evidence("driver", "RmProfilingAdminOnly is 1"))
        why = "the driver lets only administrators profile"
        fix = driver_fixes.allow_profiling(facts)
    title = f"CUPTI loads but refuses to profile: {why}."
    return Finding("cupti-refused", "warning", title, tuple(evidence), fix, framework)
