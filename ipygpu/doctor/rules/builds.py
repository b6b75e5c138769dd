"""A framework's build against this machine's driver, GPU and CPU."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu import frameworks
from ipygpu.display.words import capitalised, dotted
from ipygpu.doctor.rules import driver_fixes
from ipygpu.facts import Build, Facts
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.gpus import names_of
from ipygpu.frameworks.base.machine import Fit, driver_cuda, fit
from ipygpu.frameworks.base.replacing import get_cuda_build
from ipygpu.nvidia.probe import Device
from ipygpu.nvidia.versions import MINIMUM_DRIVER

_FIRST_OPERATION_FAILS = Evidence("effect", "the GPU is listed, and the first operation fails")


def _capability(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def cpu_only(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.every_install.items():
        build = install.build
        if build.has_cuda is False and facts.host.system != "Darwin" and not build.runs_on:
            origin = f"{build.packages[0].name} {build.packages[0].version}" if build.packages else build_title(build)
            evidence = [Evidence("installed", f"{origin} in {build.location}")]
            evidence += frameworks.checker_of(name).cpu_build_evidence()
            if build.is_from_conda:
                evidence.append(Evidence("why", "conda picks CPU builds when it solves on a machine with no GPU"))
            kind = f"a build for {build.accelerator}" if build.accelerator else "a CPU-only build"
            title = f"{build_title(build)} is {kind}, with no CUDA in it."
            suits_machine = build.accelerator is not None and not facts.cards
            severity: Severity = "info" if suits_machine else "error"
            fix = get_cuda_build(facts, name, "Install the CUDA build")
            yield Finding("cpu-only-build", severity, title, tuple(evidence), fix, name)


def cpu_instructions(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        if install.build.needs_avx and facts.host.machine == "x86_64" and facts.host.has_avx is False:
            yield Finding(
                "cpu-lacks-avx",
                "error",
                f"This CPU has no AVX instructions, so importing {frameworks.title(name)} kills the process.",
                (Evidence("flags", "/proc/cpuinfo does not list avx"),),
                Fix("In a virtual machine, set the CPU type to `host`. Otherwise try conda-forge's build, or PyTorch."),
                name,
            )


def driver_age(facts: Facts) -> Iterator[Finding]:
    offered = driver_cuda(facts)
    for name, install in facts.every_install.items():
        build = install.build
        if build.runs_on:  # then its framework's finding says it
            continue
        if not (offered and build.cuda and offered[0] < build.cuda[0] and (facts.gpus or facts.cards)):
            continue
        version = facts.nvml.version if facts.nvml else None
        minimum = MINIMUM_DRIVER.get(build.cuda[0])
        wanted = f"{minimum} or later" if minimum else f"one for CUDA {build.cuda[0]}"
        evidence = [
            Evidence("driver", f"{version or 'of unknown version'}, which runs CUDA {offered[0]} and earlier"),
            Evidence("needs", f"CUDA {dotted(build.cuda[:2])}, so driver {wanted}"),
        ]
        if frameworks.checker_of(name).lists_gpu_with_old_driver:
            evidence.append(_FIRST_OPERATION_FAILS)
        note = f"“Please update the NVIDIA driver to {wanted}; my software needs CUDA {build.cuda[0]}.”"
        text = f"{capitalised(driver_fixes.update(facts))}, or send your administrator: {note}"
        other = get_cuda_build(facts, name, "Or install a build for this driver")
        fix = Fix(f"{text} {other.text}", other.commands)
        title = f"The driver is too old for {build_title(build)}."
        yield Finding("driver-too-old", "error", title, tuple(evidence), fix, name)


def architecture(facts: Facts) -> Iterator[Finding]:
    for install in facts.installs.values():
        fits = [(gpu, fit(install.build, gpu.capability)) for gpu in facts.gpus]
        one_works = any(how in (Fit.FINE, Fit.NEEDS_COMPILING) for _, how in fits)
        for problem in (Fit.TOO_OLD, Fit.TOO_NEW, Fit.NEEDS_COMPILING):
            if gpus := [gpu for gpu, how in fits if how is problem]:
                yield _unsuited(facts, install.build, gpus, problem, "warning" if one_works else "error")


def _unsuited(facts: Facts, build: Build, gpus: list[Device], problem: Fit, severity: Severity) -> Finding:
    cards, oldest = names_of(gpus), min(gpu.capability or 0 for gpu in gpus)
    built_for = ", ".join(map(_capability, build.binaries))
    if build.compiles_at_run_time:
        built_for += " and later"
    code, effect = "gpu-too-new", _FIRST_OPERATION_FAILS
    if problem is Fit.TOO_OLD:
        code, title = "gpu-too-old", f"The {cards} is too old for {build_title(build)}."
        fix = get_cuda_build(facts, build.name, "Install a build for this GPU")
    elif problem is Fit.TOO_NEW:
        title = f"The {cards} is too new for {build_title(build)}."
        fix = get_cuda_build(facts, build.name, "Install a build for this GPU")
    else:
        title = f"{build_title(build)} has no machine code for the {cards}, so the driver must compile it first."
        effect = Evidence("effect", "the first operations can take many minutes, and some can fail")
        fix = Fix(
            "Use a build made for this GPU. Until then, give the driver room to keep what it compiles:",
            (fixes.set_variable(facts, "CUDA_CACHE_MAXSIZE", "4294967296"),),
        )
    evidence = (Evidence("GPU", f"compute capability {_capability(oldest)}"), Evidence("built for", built_for), effect)
    return Finding(code, severity, title, evidence, fix, build.name)
