"""A framework's build against this machine's driver, GPU and CPU."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from ipygpu import frameworks
from ipygpu.display.words import dotted, listing
from ipygpu.facts import Build, Facts, Version
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.install import conda_install
from ipygpu.nvidia.probe import Device
from ipygpu.nvidia.versions import MINIMUM_DRIVER, OLDEST_CAPABILITY

_FIRST_OPERATION_FAILS = Evidence("effect", "the GPU is listed, and the first operation fails")


class _Fit(Enum):
    """How a GPU suits a build's compiled code."""

    FINE = auto()
    TOO_OLD = auto()
    TOO_NEW = auto()
    NEEDS_COMPILING = auto()


def _driver_cuda(facts: Facts) -> Version | None:
    """A compatibility libcuda can offer more than the driver that NVML reports."""
    return next((answer.cuda for answer in (facts.cuda, facts.nvml) if answer and answer.cuda), None)


def _capability(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def cpu_only(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        build = install.build
        if build.has_cuda is False and facts.host.system != "Darwin":
            origin = f"{build.packages[0].name} {build.packages[0].version}" if build.packages else build_title(build)
            evidence = [Evidence("installed", f"{origin} in {build.location}")]
            evidence += frameworks.checkers()[name].cpu_build_evidence()
            if build.is_from_conda:
                evidence.append(Evidence("why", "conda picks CPU builds when it solves on a machine with no GPU"))
            kind = f"a build for {build.accelerator}" if build.accelerator else "a CPU-only build"
            title = f"{build_title(build)} is {kind}, with no CUDA in it."
            suits_machine = build.accelerator is not None and not facts.cards
            severity: Severity = "info" if suits_machine else "error"
            yield Finding("cpu-only-build", severity, title, tuple(evidence), _get_cuda_build(facts, build), name)


def _get_cuda_build(facts: Facts, build: Build) -> Fix:
    checker, restart = frameworks.checkers()[build.name], fixes.then_restart(facts)
    driver_major = (_driver_cuda(facts) or (12,))[0]
    if fix := checker.unsupported_system(facts.host.system):
        return fix
    if build.is_from_conda:
        spec = f"{checker.conda_cuda_package()}={(build.version or '*').partition('+')[0]}=cuda*"
        command = conda_install(facts, [spec], replacing=build.name)
        if not facts.gpus:
            command = f"{fixes.shell_command(facts, 'env', f'CONDA_OVERRIDE_CUDA={min(driver_major, 12)}.9')} {command}"
        return Fix(f"Ask for the CUDA build by name{restart}:", (command,))
    text = f"Install the CUDA build{restart}"
    if sum(install.build.has_cuda is False for install in facts.installs.values()) > 1:
        text += ". Check again before you replace another framework, because these commands pin today's versions"
    return Fix(f"{text}:", checker.install_cuda_build(facts, build, driver_major))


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
    offered = _driver_cuda(facts)
    for name, install in facts.installs.items():
        build = install.build
        if not (offered and build.cuda and offered[0] < build.cuda[0] and (facts.gpus or facts.cards)):
            continue
        version = facts.nvml.version if facts.nvml else None
        minimum = MINIMUM_DRIVER.get(build.cuda[0])
        wanted = f"{minimum} or later" if minimum else f"one for CUDA {build.cuda[0]}"
        evidence = [
            Evidence("driver", f"{version or 'of unknown version'}, which runs CUDA {offered[0]} and earlier"),
            Evidence("needs", f"CUDA {dotted(build.cuda[:2])}, so driver {wanted}"),
        ]
        if frameworks.checkers()[name].lists_gpu_with_old_driver:
            evidence.append(_FIRST_OPERATION_FAILS)
        note = f"“Please update the NVIDIA driver to {wanted}; my software needs CUDA {build.cuda[0]}.”"
        text = f"Update the driver, or send your administrator: {note}"
        commands = _get_cuda_12_build(facts, build) if offered[0] == 12 else ()
        fix = Fix(f"{text} Or install a build for CUDA 12:" if commands else text, commands)
        title = f"The driver is too old for {build_title(build)}."
        yield Finding("driver-too-old", "error", title, tuple(evidence), fix, name)


def _get_cuda_12_build(facts: Facts, build: Build) -> tuple[str, ...]:
    if build.is_from_conda:
        return (conda_install(facts, ["cuda-version=12"]),)
    return frameworks.checkers()[build.name].install_cuda_12_build(facts, build)


def architecture(facts: Facts) -> Iterator[Finding]:
    for install in facts.installs.values():
        fits = [(gpu, _fit(install.build, gpu)) for gpu in facts.gpus]
        one_works = any(fit in (_Fit.FINE, _Fit.NEEDS_COMPILING) for _, fit in fits)
        for problem in (_Fit.TOO_OLD, _Fit.TOO_NEW, _Fit.NEEDS_COMPILING):
            if gpus := [gpu for gpu, fit in fits if fit is problem]:
                yield _unsuited(facts, install.build, gpus, problem, "warning" if one_works else "error")


def _fit(build: Build, gpu: Device) -> _Fit:
    """Machine code runs on later GPUs of its own major version. PTX is compiled for any later GPU."""
    have = gpu.capability
    if have is None or not (build.binaries or build.ptx):
        return _Fit.FINE
    if have < min(build.binaries + build.ptx):
        return _Fit.TOO_OLD
    if build.compiles_at_run_time or any(code <= have and code // 10 == have // 10 for code in build.binaries):
        return _Fit.FINE
    return _Fit.NEEDS_COMPILING if any(code <= have for code in build.ptx) else _Fit.TOO_NEW


def _unsuited(facts: Facts, build: Build, gpus: list[Device], fit: _Fit, severity: Severity) -> Finding:
    cards, oldest = listing(gpu.name or "GPU" for gpu in gpus), min(gpu.capability or 0 for gpu in gpus)
    framework = frameworks.title(build.name)
    built_for = ", ".join(map(_capability, build.binaries))
    if build.compiles_at_run_time:
        built_for += " and later"
    code, effect = "gpu-too-new", _FIRST_OPERATION_FAILS
    if fit is _Fit.TOO_OLD:
        code, title = "gpu-too-old", f"The {cards} is too old for {build_title(build)}."
        cuda_12_helps = (build.cuda or ()) >= (13,) and oldest >= OLDEST_CAPABILITY[12]
        commands = _get_cuda_12_build(facts, build) if cuda_12_helps else ()
        fix = Fix(
            "Install a build for CUDA 12:" if commands else f"Use an older {framework}, or a newer GPU.", commands
        )
    elif fit is _Fit.TOO_NEW:
        title = f"The {cards} is too new for {build_title(build)}."
        fix = Fix(f"Install a {framework} that was built for compute capability {_capability(oldest)}.")
    else:
        title = f"{build_title(build)} has no machine code for the {cards}, so the driver must compile it first."
        effect = Evidence("effect", "the first operations can take many minutes, and some can fail")
        fix = Fix(
            "Use a build made for this GPU. Until then, give the driver room to keep what it compiles:",
            (fixes.set_variable(facts, "CUDA_CACHE_MAXSIZE", "4294967296"),),
        )
    evidence = (Evidence("GPU", f"compute capability {_capability(oldest)}"), Evidence("built for", built_for), effect)
    return Finding(code, severity, title, evidence, fix, build.name)
