"""Which build of PyTorch suits a machine, and which index has it."""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu.facts import Build, Facts, Version
from ipygpu.findings import Fix
from ipygpu.frameworks.base import installers, machine
from ipygpu.frameworks.base.choices import Choice, Companion
from ipygpu.frameworks.base.requirements import public
from ipygpu.frameworks.torch.indexes import BUILDS, JETSONS, RELEASES, SELECTOR, URL, Builds, Release
from ipygpu.nvidia.libraries import version_of

_COMPANIONS = ("torchvision", "torchaudio")


def cuda_builds(facts: Facts, build: Build | None) -> list[Choice] | Fix:
    """For each major version of CUDA, the builds of the release that is nearest to the installed one."""
    installed = public(build.version) if build else RELEASES[-1].torch
    if installed not in (release.torch for release in RELEASES):
        return Fix(f"ipygpu does not know which CUDA builds PyTorch {installed} has. Choose one at {SELECTOR}")
    gpus = machine.capabilities(facts)
    suitable = _suitable(facts, gpus)
    if not suitable and machine.may_leave_gpus_out(facts, build):
        suitable = _suitable(facts, gpus[-1:])  # one working GPU is better than none
    if not suitable:
        return Fix(f"ipygpu knows of no build of PyTorch for this GPU, driver and Python. Look for one at {SELECTOR}")
    suitable.sort(key=lambda pair: (_distance(pair[0], version_of(installed)), _rank(facts, *pair)))
    nearest: dict[int, Release] = {}
    for release, builds in suitable:
        nearest.setdefault(builds.cuda[0], release)
    return [
        _choice(facts, build, release, builds) for release, builds in suitable if release is nearest[builds.cuda[0]]
    ]


def _suitable(facts: Facts, gpus: Sequence[int]) -> list[tuple[Release, Builds]]:
    python = version_of(facts.interpreter.version)[1]
    return [
        (release, builds)
        for builds in BUILDS
        if machine.driver_runs(facts, builds.cuda[0]) and (code := _machine_code(facts, builds))
        if all(gpu not in JETSONS and machine.has_code_for(code, gpu) for gpu in gpus)
        for release in RELEASES
        if builds.first <= version_of(release.torch)[:2] <= builds.last
        if release.pythons[0] <= python <= release.pythons[1]
    ]


def _machine_code(facts: Facts, builds: Builds) -> tuple[int, ...]:
    platforms = {
        ("Linux", "x86_64"): builds.x86_64,
        ("Linux", "aarch64"): builds.aarch64,
        ("Windows", "x86_64"): builds.x86_64,
    }
    return platforms.get((facts.host.system, facts.host.machine.replace("AMD64", "x86_64")), ())


def _distance(release: Release, installed: Version) -> tuple[int, ...]:
    """The installed release comes first, then the earlier ones from the newest, then the later ones."""
    version = version_of(release.torch)
    return (0, *(-number for number in version)) if version <= installed else (1, *version)


def _rank(facts: Facts, release: Release, builds: Builds) -> tuple[int, ...]:
    """After PyPI's build comes the driver's own major version, and then the minor version that asks least of it."""
    driver = (machine.driver_cuda(facts) or (12,))[0]
    return (not _is_from_pypi(facts, release, builds), abs(driver - builds.cuda[0]), builds.cuda[1])


def _is_from_pypi(facts: Facts, release: Release, builds: Builds) -> bool:
    """PyPI's files do not name their CUDA, so they are used only with a driver that runs them all."""
    runs_all = (machine.driver_cuda(facts) or ())[:1] >= RELEASES[-1].on_pypi[:1]
    return facts.host.system == "Linux" and builds.cuda == release.on_pypi and runs_all


def _choice(facts: Facts, build: Build | None, release: Release, builds: Builds) -> Choice:
    """One command replaces the build and its companions, and the installer fetches them before it removes any."""
    versions = {"torch": release.torch} | {name: getattr(release, name) for name in _COMPANIONS if facts.package(name)}
    is_from_pypi = _is_from_pypi(facts, release, builds)
    if not is_from_pypi:
        requirements = [f"{name}=={version}+{builds.tag}" for name, version in versions.items()]
    elif build is None and release is RELEASES[-1]:
        requirements = list(versions)
    else:
        requirements = [_without_label(facts, build, name, version) for name, version in versions.items()]
    remark = ""
    if build and release.torch != public(build.version):
        remark = (
            f"ipygpu knows of no build of PyTorch {public(build.version)} that suits this machine and environment, "
            f"so this changes to {release.torch}"
        )
    index = None if is_from_pypi else URL + builds.tag
    return Choice(tuple(requirements), release.torch, builds.cuda, builds.cudnn, True, index, remark=remark)


def _without_label(facts: Facts, build: Build | None, name: str, version: str) -> str:
    """An installed 2.14.1+cpu satisfies `==2.14.1`, and does not satisfy `===2.14.1`."""
    packages = (*(build.packages if build else ()), *facts.packages)
    is_labelled = any(package.name == name and package.version.startswith(f"{version}+") for package in packages)
    return f"{name}==={version}" if is_labelled else f"{name}=={version}"


def companion(build: Build, package: str) -> Companion | None:
    """The torchvision or torchaudio that was released with this build, from the same index."""
    release = next((release for release in RELEASES if release.torch == public(build.version)), None)
    if release is None or package not in _COMPANIONS or not build.packages:
        return None
    version, tag = getattr(release, package), build.packages[0].version.partition("+")[2]
    return Companion(f"{package}=={version}+{tag}", URL + tag) if tag else Companion(f"{package}==={version}")


def reinstall(facts: Facts, build: Build) -> tuple[str, ...]:
    """On Windows the wheel holds every library."""
    if facts.host.system != "Windows" or build.is_from_conda or not build.packages:
        return ()
    version = build.packages[0].version
    tag = version.partition("+")[2]
    if not tag.startswith("cu") or public(version) not in (release.torch for release in RELEASES):
        return ()
    return (installers.reinstall_wheel(facts, "torch", version, "--extra-index-url", URL + tag),)
