"""Install commands for the target's own installer. Each one keeps the installed frameworks as they are."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ipygpu import frameworks
from ipygpu.display.words import dotted
from ipygpu.facts import Build, Facts, Version
from ipygpu.findings import Fix
from ipygpu.frameworks.base import choices, installers, machine
from ipygpu.frameworks.base.installers import LibraryCommand, reinstall
from ipygpu.frameworks.base.requirements import admits, name_in, own_requirement, public, requirements_of
from ipygpu.nvidia.libraries import LIBRARIES, SUFFIXED_WHEELS, Library, major_of, stem_of

# Installing anything can move these, and the frameworks accept only some of their versions.
_BOUNDED = ("protobuf", "numpy")
# What each of NVIDIA's wheels brings with it, in the latest version unless it is told otherwise.
_BRINGS = {
    "nvidia-cublas": ("nvidia-cuda-nvrtc",),
    "nvidia-cudnn": ("nvidia-cublas", "nvidia-cuda-nvrtc"),
    "nvidia-cufft": ("nvidia-nvjitlink",),
    "nvidia-cusolver": ("nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cusparse", "nvidia-nvjitlink"),
    "nvidia-cusparse": ("nvidia-nvjitlink",),
}
_FIRST_WHEELS = (11, 7)


def pip_install(facts: Facts, requirements: Sequence[str], *options: str, replacing: str | None = None) -> str:
    """It names each installed framework too, so that the resolver can't change one."""
    if facts.interpreter.manager == "pixi":  # its lock file holds the frameworks
        command = installers.pixi(facts, "add", "--pypi", *requirements)
    else:
        named = set(map(name_in, requirements))
        pins = [pin for build in _builds_to_pin(facts, replacing) for pin in _pins(facts, build, named)]
        command = installers.pip(facts, "install", *options, *dict.fromkeys((*requirements, *pins)))
    is_for_cuda = any(requirement.startswith("nvidia-") for requirement in requirements)
    return LibraryCommand(command) if is_for_cuda else command


def _pins(facts: Facts, build: Build, named: set[str]) -> list[str]:
    """Where the report replaces the build, the pins must hold before and after, or they would bring it back."""
    package = build.packages[0]
    if package.name in named:
        return []
    is_staying = build.is_from_conda or (len(build.packages) == 1 and machine.suits(facts, build))
    choice = None if is_staying else choices.choose(facts, build.name, build)
    if choice is None or isinstance(choice, Fix):
        return [f"{package.name}=={package.version}"]
    if (choice.distribution, choice.version) == (package.name, public(package.version)):
        return [f"{package.name}=={choice.version}"]
    same_release = [package for package in build.packages if public(package.version) == choice.version]
    bounds = (bound for package in same_release[:1] for bound in requirements_of(facts, package))
    return [f"{bound.name}{bound.specifier}" for bound in bounds if bound.name in (*_BOUNDED, *named)]


def conda_install(facts: Facts, specs: Sequence[str], *options: str, replacing: str | None = None) -> str:
    pins = [
        f"{frameworks.checker_of(build.name).conda_package or build.name}=={conda_version(build)}"
        for build in _builds_to_pin(facts, replacing)
        if build.is_from_conda
    ]
    if facts.interpreter.manager == "pixi":
        return LibraryCommand(installers.pixi(facts, "add", *specs, *pins))
    return LibraryCommand(installers.conda(facts, *options, *specs, *pins))


def add(facts: Facts, build: Build, *requirements: str) -> str:
    """With the installer that `build` came from."""
    return conda_install(facts, requirements) if build.is_from_conda else pip_install(facts, requirements)


def conda_version(build: Build) -> str:
    """conda-forge's PyTorch adds its build number to the version that it reports."""
    return re.sub(r"\.post\d+$", "", public(build.version))


def _builds_to_pin(facts: Facts, replacing: str | None) -> list[Build]:
    builds = (install.build for install in facts.installs.values())
    return [build for build in builds if build.name != replacing and build.packages]


def wheel_for(build: Build, wheel: str, fallback_version: str = "") -> str:
    """The build's own requirement for one of NVIDIA's wheels, or failing that the wheel for its CUDA."""
    major = _cuda(build)[0]
    name = wheel if major >= 13 and wheel not in SUFFIXED_WHEELS else f"{wheel}-cu{major}"
    return own_requirement(build, wheel) or name + fallback_version


def _cuda(build: Build) -> Version:
    return build.cuda or (12,)


def uses_conda(facts: Facts, build: Build) -> bool:
    """NVIDIA's wheels start at CUDA 11.7, so an older build is better served by conda's toolkit."""
    is_older = _cuda(build) != (11,) and _cuda(build) < _FIRST_WHEELS
    return build.is_from_conda or (is_older and facts.interpreter.manager in ("conda", "pixi"))


def can_install(facts: Facts, build: Build, soname: str) -> bool:
    """Whether a package that `build` can use has this library, for this system."""
    stem, cuda = stem_of(soname), _cuda(build)
    if stem is None or LIBRARIES[stem].wheel is None or facts.host.system not in ("Linux", "Windows"):
        return False
    if uses_conda(facts, build):
        return True
    if facts.host.system == "Windows" and stem in ("nccl", "nvshmem", "cufile"):
        return False
    if cuda[0] >= 12:
        return True
    # CUPTI's file is named for the minor release, and so was cuSOLVER's in CUDA 11.0.
    is_too_old = (stem == "cupti" and (11,) < cuda < _FIRST_WHEELS) or (stem, major_of(soname)) == ("cusolver", 10)
    return cuda[0] == 11 and not is_too_old and facts.host.machine.lower() in ("x86_64", "amd64")


def rival_of(facts: Facts, build: Build, sonames: Sequence[str]) -> Build | None:
    """The framework that would lose its libraries if this build were given these."""
    if uses_conda(facts, build):
        return None
    others = choices.sharers(facts, build.name)
    is_contested = any(LIBRARIES[stem].wheel in SUFFIXED_WHEELS for stem in map(stem_of, sonames) if stem)
    # Without a cuDNN wheel of its own, a framework would go on taking the other's.
    if not is_contested and (build.name in facts.libraries or facts.package(name_in(wheel_for(build, "nvidia-cudnn")))):
        return None
    needs = choices.Choice((build.name,), build.version, _cuda(build), build.cudnn or ())
    return next((other for other in others if not choices.can_share(facts, needs, other)), None)


def install_libraries(facts: Facts, build: Build, sonames: Sequence[str], *, upgrade: bool = False) -> tuple[str, ...]:
    """The commands that install these libraries in the versions that `build` needs.

    There are none if no package has them, or if another framework would lose its own. `upgrade` says that the
    libraries are there, and that their versions are at fault.
    """
    stems = {stem_of(soname) or "": soname for soname in sonames if can_install(facts, build, soname)}
    libraries = {LIBRARIES[stem]: soname for stem, soname in stems.items()}
    if not libraries or rival_of(facts, build, sonames):
        return ()
    if uses_conda(facts, build):
        specs = dict.fromkeys(_conda_spec(facts, build, library, soname) for library, soname in libraries.items())
        return (conda_install(facts, [*specs, f"cuda-version={_cuda(build)[0]}"]),)
    wheels = {library.wheel or "": soname for library, soname in libraries.items()}
    if upgrade:
        return _change_versions(facts, build, [_requirement(facts, build, *wheel) for wheel in wheels.items()])
    extra = frameworks.checker_of(build.name).with_libraries(build)
    if extra and len(wheels) > 2 and facts.host.system == "Linux" and not choices.sharers(facts, build.name):
        cap = machine.cudnn_cap(facts, name_in(wheel_for(build, "nvidia-cudnn")), build.cudnn or ())
        return (LibraryCommand(pip_install(facts, [extra, *cap])),)
    for brought in [name for wheel in wheels for name in _BRINGS.get(wheel, ())]:
        pin = own_requirement(build, brought)
        if pin and not facts.package(name_in(pin)):
            wheels.setdefault(brought, "")
    return (pip_install(facts, [_requirement(facts, build, *wheel) for wheel in wheels.items()]),)


def _change_versions(facts: Facts, build: Build, requirements: list[str]) -> tuple[str, ...]:
    """Moves as few wheels as it can."""
    installed = {requirement: facts.package(name_in(requirement)) for requirement in requirements}
    if astray := [line for line, package in installed.items() if package and not admits(line, package.version)]:
        return (pip_install(facts, astray),)
    names = list(map(name_in, requirements))
    changed = [file for file in facts.owned_files if file.package in names and file.size != file.size_on_disk]
    if changed:
        return tuple(dict.fromkeys(reinstall(facts, file, is_damaged=True) for file in changed))
    present = [package.name for package in installed.values() if package]
    if facts.interpreter.manager == "pixi" and present:
        return (LibraryCommand(installers.pixi(facts, "update", *present)),)
    if facts.interpreter.manager == "uv":  # its --upgrade moves every dependency as well
        return (pip_install(facts, requirements, *(f"--upgrade-package={name}" for name in present)),)
    return (pip_install(facts, requirements, *(("--upgrade",) if present else ())),)


def _requirement(facts: Facts, build: Build, wheel: str, soname: str) -> str:
    """Beside another framework, an exact pin would clash with that one's own, and any later release will do."""
    versions = _versions(facts, build, soname)
    requirement = wheel_for(build, wheel, versions)
    if any(_cuda(other)[0] == _cuda(build)[0] for other in choices.sharers(facts, build.name)):
        return name_in(requirement) + versions
    limit = machine.cudnn_limit(facts, build.cudnn or ())
    if wheel == "nvidia-cudnn" and limit and "==" not in requirement and not requirement.endswith(versions):
        return f"{requirement},<{dotted(limit)}"
    return requirement


def _conda_spec(facts: Facts, build: Build, library: Library, soname: str) -> str:
    if library.conda == "cudnn":
        return f"cudnn{_versions(facts, build, soname)}"
    return f"cudatoolkit={dotted(_cuda(build)[:2])}" if _cuda(build)[0] < 12 else library.conda or ""


def _versions(facts: Facts, build: Build, soname: str) -> str:
    """The specifier for a library whose package's name does not settle its version."""
    cuda = _cuda(build)
    if stem_of(soname) == "cudnn" and (major := major_of(soname) or next(iter(build.cudnn or ()), None)):
        least = build.cudnn[:2] if build.cudnn and build.cudnn[0] == major else (major,)
        return machine.cudnn_range(facts, least)
    if stem_of(soname) == "cupti" and cuda[0] < 12 and len(cuda) > 1:
        return f"=={dotted(cuda[:2])}.*"
    return ""
