"""A framework's build against this machine's driver, GPU and CPU."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import dotted, listing
from ipygpu.doctor.frameworks import FRAMEWORKS
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import named
from ipygpu.facts import Build, Facts, Version
from ipygpu.findings import Finding, Fix, Severity
from ipygpu.nvidia.catalog import MINIMUM_DRIVER, OLDEST_CAPABILITY, version_of
from ipygpu.nvidia.probe import Device

_TORCH_BUILDS = "https://download.pytorch.org/whl/"


def _driver_cuda(facts: Facts) -> Version | None:
    """A compatibility libcuda can offer more than the driver that NVML reports."""
    return next((answer.cuda for answer in (facts.cuda, facts.nvml) if answer and answer.cuda), None)


def _capability(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def cpu_only(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        build = install.build
        if build.has_cuda is False and facts.host.system != "Darwin":
            origin = f"{build.packages[0].name} {build.packages[0].version}" if build.packages else named(build)
            evidence = [f"installed: {origin} in {build.location}"]
            if name == "jax":
                evidence.append("lacks: a CUDA plugin (jax-cuda12-plugin or jax-cuda13-plugin)")
            if advice.is_from_conda(build):
                evidence.append("why: conda picks CPU builds when it solves on a machine with no GPU")
            kind = f"a build for {build.accelerator}" if build.accelerator else "a CPU-only build"
            title = f"{named(build)} is {kind}, with no CUDA in it."
            is_fitting = build.accelerator is not None and not facts.cards
            severity: Severity = "info" if is_fitting else "error"
            yield Finding("cpu-only-build", severity, title, tuple(evidence), _get_cuda_build(facts, build), name)


def _get_cuda_build(facts: Facts, build: Build) -> Fix:
    name, restart = build.name, advice.then_restart(facts)
    driver = (_driver_cuda(facts) or (12,))[0]
    if facts.host.system == "Windows" and name != "torch":
        since = "after 2.10 " if name == "tensorflow" else ""
        text = f"{advice.title(name)} {since}has no GPU build for native Windows. Run Jupyter inside WSL 2:"
        return Fix(text, ("wsl --install",))
    if advice.is_from_conda(build):
        package = "jaxlib" if name == "jax" else FRAMEWORKS[name].CONDA_PACKAGE
        spec = f"{package}={(build.version or '*').partition('+')[0]}=cuda*"
        command = advice.conda_install(facts, [spec], replacing=name)
        override = "" if facts.gpus else advice.run(facts, "env", f"CONDA_OVERRIDE_CUDA={min(driver, 12)}.9") + " "
        return Fix(f"Ask for the CUDA build by name{restart}:", (override + command,))
    requirement = FRAMEWORKS[name].cuda_requirement(build, driver)
    # PyPI's torch has CUDA only on Linux, and only for the newest drivers.
    if name == "torch" and (facts.host.system == "Windows" or driver < 13):
        commands = [_torch_for(facts, build, min(driver, 12))]
    else:
        commands = [advice.install(facts, [requirement], replacing=name)]
    if name != "jax" and build.packages:
        commands.insert(0, advice.pip(facts, "uninstall", build.packages[0].name))
    is_one_of_several = sum(it.build.has_cuda is False for it in facts.installs.values()) > 1
    again = ". Check again before you mend another, since these pin what is there now" * is_one_of_several
    return Fix(f"Install the CUDA build{restart}{again}:", tuple(commands))


def _torch_for(facts: Facts, build: Build, major: int) -> str:
    """The build is named in the pin, so a release that PyTorch has not built for it fails, and changes nothing."""
    release = version_of(build.version)
    if major < 12:
        tag = "cu118"
    elif any((gpu.capability or 0) >= 100 for gpu in facts.gpus):
        tag = "cu128"
    else:
        tag = "cu126" if release >= (2, 6) else "cu121"
    requirement = f"{FRAMEWORKS['torch'].cuda_requirement(build, major)}+{tag}"
    return advice.install(facts, [requirement], "--extra-index-url", _TORCH_BUILDS + tag)


def jax_plugin(facts: Facts) -> Iterator[Finding]:
    install = facts.installs.get("jax")
    parts = install.build.companions if install else {}
    if install and len(parts) > 1 and len({version_of(version) for version in parts.values()}) > 1:
        command = advice.install(facts, [FRAMEWORKS["jax"].cuda_requirement(install.build, None)])
        yield Finding(
            "jax-plugin-mismatch",
            "error",
            "JAX's CUDA plugin and jaxlib are of different releases, so JAX won't use the plugin's operations.",
            tuple(f"{name}: {version}" for name, version in parts.items()),
            Fix(f"Install them together{advice.then_restart(facts)}:", (command,)),
            "jax",
        )


def instructions(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        if install.build.needs_avx and facts.host.machine == "x86_64" and facts.host.has_avx is False:
            yield Finding(
                "cpu-lacks-avx",
                "error",
                f"This CPU has no AVX instructions, so importing {advice.title(name)} kills the process.",
                ("flags: /proc/cpuinfo does not list avx",),
                Fix("In a virtual machine, set the CPU type to `host`. Otherwise try conda-forge's build, or PyTorch."),
                name,
            )


def driver_age(facts: Facts) -> Iterator[Finding]:
    offered = _driver_cuda(facts)
    for name, install in facts.installs.items():
        build = install.build
        if offered and build.cuda and offered[0] < build.cuda[0] and (facts.gpus or facts.cards):
            version = facts.nvml.version if facts.nvml else None
            minimum = MINIMUM_DRIVER.get(build.cuda[0])
            wanted = f"{minimum} or later" if minimum else f"one for CUDA {build.cuda[0]}"
            note = f"“Please update the NVIDIA driver to {wanted}; my software needs CUDA {build.cuda[0]}.”"
            text = f"Update the driver, or send your administrator: {note}"
            commands = _older_build(facts, build) if offered[0] == 12 else ()
            yield Finding(
                "driver-too-old",
                "error",
                f"The driver is too old for {named(build)}.",
                (
                    f"driver: {version or 'of unknown version'}, which runs CUDA {offered[0]} and earlier",
                    f"needs: CUDA {dotted(build.cuda[:2])}, so driver {wanted}",
                    *["effect: the GPU is listed, and the first operation fails"] * (name == "tensorflow"),
                ),
                Fix(text + (" Or install a build for CUDA 12:" if commands else ""), commands),
                name,
            )


def _older_build(facts: Facts, build: Build) -> tuple[str, ...]:
    """The same release for CUDA 12, which supports older drivers and older GPUs than CUDA 13."""
    if advice.is_from_conda(build):
        return (advice.conda_install(facts, ["cuda-version=12"]),)
    requirement = FRAMEWORKS[build.name].cuda_requirement(build, 12)
    if build.name == "torch":
        return (_torch_for(facts, build, 12),)
    if build.name == "jax":
        plugins = [name for name in build.companions if name != "jaxlib"]
        return (advice.pip(facts, "uninstall", *plugins), advice.install(facts, [requirement]))
    return ()


def architecture(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        build = install.build
        fits = [(gpu, _fit(build, gpu)) for gpu in facts.gpus]
        for fit in ("too old", "too new", "slow"):
            gpus = [gpu for gpu, found in fits if found == fit]
            if gpus:
                has_another = any(found in ("fine", "slow") for _, found in fits)
                yield _misfit(facts, build, gpus, fit, "warning" if has_another else "error", name)


def _fit(build: Build, gpu: Device) -> str:
    """Machine code runs on later GPUs of its own major version. PTX is compiled for any later GPU."""
    have = gpu.capability
    if have is None or not (build.binaries or build.ptx):
        return "fine"
    if have < min(build.binaries + build.ptx):
        return "too old"
    if build.compiles_at_run_time or any(code <= have and code // 10 == have // 10 for code in build.binaries):
        return "fine"
    return "slow" if any(code <= have for code in build.ptx) else "too new"


def _misfit(facts: Facts, build: Build, gpus: list[Device], fit: str, severity: Severity, name: str) -> Finding:
    cards, oldest = listing(gpu.name or "GPU" for gpu in gpus), min(gpu.capability or 0 for gpu in gpus)
    built_for = ", ".join(map(_capability, build.binaries)) + " and later" * build.compiles_at_run_time
    evidence = (f"GPU: compute capability {_capability(oldest)}", f"built for: {built_for}")
    fails = "effect: the GPU is listed, and the first operation fails"
    if fit == "too old":
        cuda_12_helps = (build.cuda or ()) >= (13,) and oldest >= OLDEST_CAPABILITY[12]
        commands = _older_build(facts, build) if cuda_12_helps else ()
        text = "Install a build for CUDA 12:" if commands else f"Use an older {advice.title(name)}, or a newer GPU."
        title = f"The {cards} is too old for {named(build)}."
        return Finding("gpu-too-old", severity, title, (*evidence, fails), Fix(text, commands), name)
    if fit == "too new":
        text = f"Install a {advice.title(name)} that was built for compute capability {_capability(oldest)}."
        return Finding(
            "gpu-too-new",
            severity,
            f"The {cards} is too new for {named(build)}.",
            (*evidence, fails),
            Fix(text),
            name,
        )
    return Finding(
        "gpu-too-new",
        "warning",
        f"{named(build)} has no machine code for the {cards}, so the driver must compile it first.",
        (*evidence, "effect: the first operations can take many minutes, and some can fail"),
        Fix(
            "Use a build made for this GPU. Until then, give the driver room to keep what it compiles:",
            (advice.set_variable(facts, "CUDA_CACHE_MAXSIZE", "4294967296"),),
        ),
        name,
    )


def import_order(facts: Facts) -> Iterator[Finding]:
    tensorflow, triton = facts.installs.get("tensorflow"), facts.package("triton")
    if not (tensorflow and triton) or "triton" in facts.imported:
        return
    if version_of(tensorflow.build.version) >= (2, 20) and version_of(triton.version) >= (3, 7):
        yield Finding(
            "import-order-crash",
            "warning" if "tensorflow" in facts.imported else "info",
            "Importing triton after TensorFlow crashes the process.",
            (
                f"installed: {named(tensorflow.build)} and triton {triton.version}",
                "when: PyTorch imports triton for torch.compile, and on making an optimizer",
            ),
            Fix("Run `import triton` before `import tensorflow`, or keep the two in separate kernels."),
            "tensorflow",
        )
