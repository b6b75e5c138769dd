"""Install commands for the target's own installer. ipygpu only prints them, and each pins the installed frameworks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ipygpu import frameworks
from ipygpu.display.words import dotted
from ipygpu.facts import Build, Facts, OwnedFile
from ipygpu.frameworks.base.fixes import shell_command
from ipygpu.nvidia.libraries import LIBRARIES, SUFFIXED_WHEELS, Library, major_of, stem_of


def pip(facts: Facts, verb: str, *arguments: str) -> str:
    interpreter = facts.interpreter
    if interpreter.manager == "uv":
        return shell_command(facts, "uv", "pip", verb, "--python", interpreter.executable, *arguments)
    return shell_command(facts, interpreter.executable, "-m", "pip", verb, *arguments)


def pip_install(facts: Facts, requirements: Sequence[str], *options: str, replacing: str | None = None) -> str:
    """It names each installed framework too, so that the resolver can't change one."""
    pins = [
        f"{build.packages[0].name}=={build.packages[0].version}"
        for build in _builds_to_pin(facts, replacing)
        if not any(re.match(rf"{build.packages[0].name}[\[=]", requirement) for requirement in requirements)
    ]
    if facts.interpreter.manager == "pixi" and not options:
        return _pixi_add(facts, "--pypi", *requirements, *pins)
    return pip(facts, "install", *options, *requirements, *pins)


def conda_install(facts: Facts, specs: Sequence[str], *options: str, replacing: str | None = None) -> str:
    pins = [
        f"{frameworks.checkers()[build.name].conda_package or build.name}=={(build.version or '').partition('+')[0]}"
        for build in _builds_to_pin(facts, replacing)
        if build.is_from_conda
    ]
    if facts.interpreter.manager == "pixi":
        return _pixi_add(facts, *specs, *pins)
    prefix = facts.interpreter.prefix
    return shell_command(facts, "conda", "install", "--prefix", prefix, "-c", "conda-forge", *options, *specs, *pins)


def _builds_to_pin(facts: Facts, replacing: str | None) -> list[Build]:
    builds = (install.build for install in facts.installs.values())
    return [build for build in builds if build.name != replacing and build.packages]


def _pixi_add(facts: Facts, *arguments: str) -> str:
    workspace = facts.interpreter.prefix.rpartition(os.path.join(os.sep, ".pixi", "envs", ""))[0]
    return shell_command(facts, "pixi", "add", "--manifest-path", workspace, *arguments)


def uninstall(facts: Facts, build: Build) -> tuple[str, ...]:
    """No command, where no distribution claims the build."""
    return (pip(facts, "uninstall", build.packages[0].name),) if build.packages else ()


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
    # NVIDIA's wheels for CUDA 11 start at 11.7, so an older build needs conda's toolkit.
    if build.is_from_conda or (cuda < (11, 7) and facts.interpreter.manager in ("conda", "pixi")):
        specs = dict.fromkeys(_conda_spec(build, library, soname) for library, soname in libraries.items())
        return (conda_install(facts, [*specs, f"cuda-version={cuda[0]}"]),)
    with_extra = frameworks.checkers()[build.name].cuda_requirement(build, None)
    if len(libraries) > 2 and "]==" in with_extra and not upgrade:
        return (pip_install(facts, [with_extra]),)
    wheels = [wheel_for(build, library.wheel or "", _versions(build, soname)) for library, soname in libraries.items()]
    return (pip_install(facts, wheels, "--upgrade") if upgrade else pip_install(facts, wheels),)


def _conda_spec(build: Build, library: Library, soname: str) -> str:
    cuda = build.cuda or (12,)
    if library.conda == "cudnn":
        return f"cudnn{_versions(build, soname)}"
    return f"cudatoolkit={dotted(cuda[:2])}" if cuda[0] < 12 else library.conda or ""


def _versions(build: Build, soname: str) -> str:
    """The specifier for a library whose package's name does not settle its version."""
    cuda = build.cuda or (12,)
    if stem_of(soname) == "cudnn" and (major := major_of(soname)):
        return f">={dotted((build.cudnn or ())[:2]) or major},<{major + 1}"
    if stem_of(soname) == "cupti" and cuda[0] < 12 and len(cuda) > 1:
        return f"=={dotted(cuda[:2])}.*"
    return ""
