"""What `--run` showed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.devices import visible_cards
from ipygpu.facts import Facts, Trial
from ipygpu.findings import Finding, Fix

_TOLERANCE = 0.01  # GPUs multiply in TF32 by default, which keeps about three digits
_SLOW_SECONDS = 30.0
_HARMLESS = re.compile(
    r"Unable to register cu\w+ factory|computation placer already registered|NUMA node read from SysFS had negative"
    r"|Could not find TensorRT|oneDNN custom operations are on|before absl::InitializeLog|binary is optimized"
    r"|rebuild TensorFlow with the appropriate compiler flags|Failed to initialize NumPy"
)
_ROUTINE = re.compile(r"I\d{4} |\d{4}-\d\d-\d\d [\d:.]+: I |INFO|STAGE:|USDT:")
_NO_ROOM = re.compile(
    r"out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|ALLOC_FAILED|busy or unavailable|DEVICE_UNAVAILABLE"
)
_CUPTI_REFUSAL = re.compile(
    r"CUPTI_ERROR_(INSUFFICIENT_PRIVILEGES|MULTIPLE_SUBSCRIBERS\w*|VIRTUALIZED\w*)|[Ii]nsufficient privilege"
)
_WHY_SLOW = {
    "import": "A slow or networked disk is the usual cause. Put the environment on a local one.",
    "device start": "Without persistence mode the driver starts afresh each time. Turn it on: `sudo nvidia-smi -pm 1`.",
}


def is_harmless(line: str) -> bool:
    return bool(_HARMLESS.search(line))


def is_routine(line: str) -> bool:
    return bool(_ROUTINE.match(line))


def is_proof(trial: Trial) -> bool:
    return bool(trial.on_gpu) and len(trial.differences) == 2 and max(trial.differences.values()) <= _TOLERANCE


def _said(trial: Trial) -> list[str]:
    return [f"log: {line}" for line in trial.log if not (is_harmless(line) or is_routine(line))][:4]


def outcome(facts: Facts) -> Iterator[Finding]:
    for name, trial in facts.trials.items():
        yield from _result(facts, name, trial)
        stage, seconds = max(trial.seconds.items(), key=lambda item: item[1], default=("", 0.0))
        if seconds > _SLOW_SECONDS:
            text = _WHY_SLOW.get(stage, "The driver is probably compiling code for this GPU. Use a build made for it.")
            evidence = tuple(f"{step}: {taken:.1f} s" for step, taken in trial.seconds.items())
            title = f"{advice.title(name)} took {seconds:.0f} s over its {stage}."
            yield Finding("slow-start", "warning", title, evidence, Fix(text), name)


def _result(facts: Facts, name: str, trial: Trial) -> Iterator[Finding]:
    who, stage = advice.title(name), trial.failed_stage
    evidence = (*([f"error: {trial.failure}"] if trial.failure else []), *_said(trial))
    wrong = {operation: error for operation, error in trial.differences.items() if error > _TOLERANCE}
    if wrong:
        evidence = tuple(f"{operation}: off by {error:.1%}" for operation, error in wrong.items())
        text = "Try another driver or GPU: this points at faulty hardware or a broken library."
        yield Finding(
            "run-wrong-result",
            "error",
            f"{who} got a different result on the GPU.",
            evidence,
            Fix(text),
            name,
        )
    elif trial.timed_out:
        text = (
            _WHY_SLOW.get(stage or "", "The driver may be compiling code for this GPU.")
            + " Allow longer with --timeout."
        )
        yield Finding(
            "run-inconclusive",
            "warning",
            f"{who} was still at its {stage} when time ran out.",
            evidence,
            Fix(text),
            name,
        )
    elif stage not in (None, "import", "profile") and _is_taken(facts, trial):
        title = f"{who} could not be tried: the GPU is full, or another process has it in exclusive mode."
        yield Finding(
            "run-inconclusive", "warning", title, evidence, Fix("Free the GPU and run the check again."), name
        )
    elif stage not in (None, "profile"):
        text = "Mend any finding above. If there is none, the error here is the best lead."
        yield Finding("run-failed", "error", f"{who} failed at its {stage}.", evidence, Fix(text), name)
    elif trial.on_gpu is False and facts.gpus:
        text = "ipygpu found no cause for this, so please report it with the output of --markdown."
        yield Finding("run-found-no-gpu", "error", f"{who} ran on the CPU: it saw no GPU.", evidence, Fix(text), name)
    elif trial.on_gpu and not trial.gpu_events:
        yield from _empty_profile(facts, name, trial)


def _is_taken(facts: Facts, trial: Trial) -> bool:
    is_exclusive = any(card.compute_mode and card.processes for card in visible_cards(facts)[:1])
    return is_exclusive or any(map(_NO_ROOM.search, (trial.failure or "", *trial.log)))


def _empty_profile(facts: Facts, name: str, trial: Trial) -> Iterator[Finding]:
    refusal = cupti_refusal(facts, name, "\n".join((trial.failure or "", *trial.log)))
    if refusal:
        yield refusal
    elif all(lookup.ok for lookup in facts.installs[name].lookups or ()):  # or that is the cause
        title = f"{advice.title(name)} computes on the GPU, but its profile has no GPU events."
        evidence = (*([f"error: {trial.failure}"] if trial.failure else []), *_said(trial))
        yield Finding(
            "profile-empty",
            "warning",
            title,
            evidence,
            Fix("CUPTI may be newer than the driver. Update the driver."),
            name,
        )


def cupti_refusal(facts: Facts, framework: str | None, log: str) -> Finding | None:
    """RmProfilingAdminOnly is set on most machines and tracing still works, so it only explains an error."""
    match = _CUPTI_REFUSAL.search(log)
    if match is None:
        return None
    evidence = [f"error: {match[0]}", "effect: training works, but profiles have no GPU events"]
    if "SUBSCRIBERS" in match[0]:
        why, fix = (
            "another profiler is attached",
            Fix("Stop the other one: Nsight, DCGM, or another framework's."),
        )
    elif "VIRTUALIZED" in match[0] or any(card.is_virtual for card in visible_cards(facts)):
        why, fix = (
            "this is a virtual GPU",
            Fix("Ask your administrator to enable profiling for this virtual machine."),
        )
    else:
        evidence += ["driver: RmProfilingAdminOnly is 1"] * bool(facts.host.profiling_admin_only)
        option = "options nvidia NVreg_RestrictProfilingToAdminUsers=0"
        why = "the driver lets only administrators profile"
        fix = Fix(
            "Have an administrator run this on the host, and reboot:",
            (f"echo '{option}' | sudo tee /etc/modprobe.d/nvidia-profiling.conf",),
        )
    return Finding(
        "cupti-refused",
        "warning",
        f"CUPTI loads but refuses to profile: {why}.",
        tuple(evidence),
        fix,
        framework,
    )
