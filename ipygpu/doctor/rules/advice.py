"""The fixes that rules share: repairs that ipygpu can make, and install commands that it only prints."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ipygpu.display import commands
from ipygpu.doctor.frameworks import FRAMEWORKS
from ipygpu.facts import Build, Facts, OwnedFile
from ipygpu.findings import Fix
from ipygpu.nvidia.catalog import LIBRARIES, SUFFIXED_WHEELS, major_of, stem_of


@dataclass(frozen=True)
class Remedy(Fix):
    """A fix that `repair` can carry out."""

    text: str = ""
    automatic: bool = True
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    programs: tuple[str, ...] = ()
    """Folders to put first on PATH."""
    activate: bool = False
    python: str | None = None
    too_late: str | None = None
    """Why it can't be applied to the running process."""


def title(framework: str) -> str:
    return FRAMEWORKS[framework].TITLE


def named(build: Build) -> str:
    return f"{title(build.name)} {build.version or ''}".strip()


def subject(facts: Facts) -> str:
    """What to call the target in a sentence."""
    target = facts.target
    if target.is_kernel:
        return "this kernel"
    return "this process" if target.kind == "pid" else "this Python"


def run(facts: Facts, *words: str) -> str:
    return commands.command(words, facts.host.shell)


def offer(facts: Facts, remedy: Remedy) -> Remedy:
    """Word a remedy for where the user is."""
    target = facts.target
    if target.kind == "this" and target.is_kernel:
        keep = "for a first cell that repeats it" if facts.on("colab", "kaggle") else "to keep the repair"
        if remedy.too_late is None:
            return replace(remedy, text=f"Run %gpufix (no restart needed), or %gpufix --save {keep}.")
        if remedy.python or not (remedy.libraries or remedy.programs or "XLA_FLAGS" in remedy.variables):
            return replace(remedy, text="Run %gpufix --save, then switch to the kernel that it writes.")
        text = "Restart the kernel and run %gpufix first, or run %gpufix --save and switch to the new kernel."
        return replace(remedy, text=f"{remedy.too_late} {text}")

    which = ("--kernel", target.kernel_name) if target.kernel_name else ("--python", facts.interpreter.executable)
    save = run(facts, "ipygpu", "fix", *which)
    by_hand = () if target.is_kernel else _by_hand(facts, remedy)
    if by_hand:
        text = "For notebooks, save a repaired kernel with the first command. For this shell, use the rest."
        return replace(remedy, text=text, commands=(save, *by_hand))
    return replace(remedy, text="Save a repaired kernel, then choose it in Jupyter.", commands=(save,))


def _by_hand(facts: Facts, remedy: Remedy) -> tuple[str, ...]:
    shell = facts.host.shell
    if remedy.activate:
        return (run(facts, "conda", "activate", facts.interpreter.prefix),)
    folders = list(dict.fromkeys(map(os.path.dirname, remedy.libraries)))
    library_path = "PATH" if facts.host.system == "Windows" else "LD_LIBRARY_PATH"
    return (
        *([commands.prepend(library_path, folders, shell)] if folders else []),
        *([commands.prepend("PATH", remedy.programs, shell)] if remedy.programs else []),
        *(commands.assign(name, value, shell) for name, value in remedy.variables.items()),
    )


def set_variable(facts: Facts, name: str, value: str | None) -> str:
    """As Python in a kernel, where `%env` would expand parts of the value, and for the shell elsewhere."""
    if facts.target.is_kernel:
        return (
            f"import os; os.environ.pop({name!r}, None)"
            if value is None
            else f"import os; os.environ[{name!r}] = {value!r}"
        )
    return commands.unset(name, facts.host.shell) if value is None else commands.assign(name, value, facts.host.shell)


def then_restart(facts: Facts) -> str:
    return ", then restart the kernel" if facts.target.is_kernel else ""


def is_from_conda(build: Build) -> bool:
    return bool(build.packages) and build.packages[0].installer == "conda"


def pip(facts: Facts, verb: str, *arguments: str) -> str:
    interpreter = facts.interpreter
    if interpreter.manager == "uv":
        return run(facts, "uv", "pip", verb, "--python", interpreter.executable, *arguments)
    return run(facts, interpreter.executable, "-m", "pip", verb, *arguments)


def install(facts: Facts, requirements: Sequence[str], *options: str, replacing: str | None = None) -> str:
    """A pip-style install that names each installed framework too, so that the resolver can't change one."""
    pins = [
        f"{build.packages[0].name}=={build.packages[0].version}"
        for build in _builds(facts, but=replacing)
        if not any(re.match(rf"{build.packages[0].name}[\[=]", requirement) for requirement in requirements)
    ]
    if facts.interpreter.manager == "pixi" and not options:
        return _pixi(facts, "--pypi", *requirements, *pins)
    return pip(facts, "install", *options, *requirements, *pins)


def conda_install(facts: Facts, specs: Sequence[str], *options: str, replacing: str | None = None) -> str:
    pins = [
        f"{FRAMEWORKS[build.name].CONDA_PACKAGE}=={(build.version or '').partition('+')[0]}"
        for build in _builds(facts, but=replacing)
        if is_from_conda(build)
    ]
    if facts.interpreter.manager == "pixi":
        return _pixi(facts, *specs, *pins)
    prefix = facts.interpreter.prefix
    return run(facts, "conda", "install", "--prefix", prefix, "-c", "conda-forge", *options, *specs, *pins)


def _builds(facts: Facts, but: str | None) -> list[Build]:
    return [it.build for name, it in facts.installs.items() if name != but and it.build.packages]


def _pixi(facts: Facts, *arguments: str) -> str:
    workspace = facts.interpreter.prefix.rpartition(os.path.join(os.sep, ".pixi", "envs", ""))[0]
    return run(facts, "pixi", "add", "--manifest-path", workspace, *arguments)


def reinstall(facts: Facts, file: OwnedFile) -> str:
    if file.installer == "conda":
        return conda_install(facts, [f"{file.package}=={file.version}"], "--force-reinstall")
    # With --no-deps nothing else can change, and naming a framework would download it again.
    return pip(facts, "install", "--force-reinstall", "--no-deps", f"{file.package}=={file.version}")


def wheel_for(build: Build, wheel: str, fallback_version: str = "") -> str:
    """The build's own requirement for one of NVIDIA's wheels, or failing that the wheel for its CUDA."""
    for requirement in (line for package in build.packages for line in package.requires):
        if re.match(rf"{wheel}(-cu\d+)?(?![\w-])", requirement):
            return re.sub(r"[ ()]", "", requirement.partition(";")[0])
    major = build.cuda[0] if build.cuda else 12
    if major >= 13 and wheel not in SUFFIXED_WHEELS:
        return wheel + fallback_version
    return f"{wheel}-cu{major}{fallback_version}"


def install_libraries(facts: Facts, build: Build, sonames: Sequence[str], *, upgrade: bool = False) -> tuple[str, ...]:
    """The command that installs these libraries in the versions that `build` needs."""
    libraries = {LIBRARIES[stem]: soname for soname in sonames if (stem := stem_of(soname)) and LIBRARIES[stem].wheel}
    if not libraries:
        return ()
    cuda = build.cuda or (12,)
    floor = ".".join(map(str, (build.cudnn or ())[:2]))

    def versions(soname: str) -> str:
        if stem_of(soname) == "cudnn" and (major := major_of(soname)):
            return f">={floor or major},<{major + 1}"
        return f"=={cuda[0]}.{cuda[1]}.*" if stem_of(soname) == "cupti" and cuda[0] < 12 and cuda[1:] else ""

    # NVIDIA's wheels for CUDA 11 start at 11.7, so an older build needs conda's toolkit.
    if is_from_conda(build) or (cuda < (11, 7) and facts.interpreter.manager in ("conda", "pixi")):
        toolkit = f"cudatoolkit={'.'.join(map(str, cuda[:2]))}"
        specs = [
            f"cudnn{versions(soname)}" if library.conda == "cudnn" else toolkit if cuda[0] < 12 else library.conda or ""
            for library, soname in libraries.items()
        ]
        return (conda_install(facts, [*dict.fromkeys(specs), f"cuda-version={cuda[0]}"]),)
    whole = FRAMEWORKS[build.name].cuda_requirement(build, None)
    if len(libraries) > 2 and "[" in whole and "==" in whole and not upgrade:
        return (install(facts, [whole]),)
    wheels = [wheel_for(build, library.wheel or "", versions(soname)) for library, soname in libraries.items()]
    return (install(facts, wheels, *["--upgrade"] * upgrade),)
