"""Which CUDA build of a framework to install. Each framework offers some, and the environment decides among them."""

from __future__ import annotations

from dataclasses import dataclass

from ipygpu import frameworks
from ipygpu.facts import Build, Facts, Version
from ipygpu.findings import Fix
from ipygpu.frameworks.base import machine
from ipygpu.frameworks.base.requirements import name_in, public, requirements_of


@dataclass(frozen=True)
class Choice:
    """A CUDA build that can be installed, and that suits the machine."""

    requirements: tuple[str, ...]
    """The framework's own comes first."""
    version: str | None
    """None for the latest release."""
    cuda: Version
    cudnn: Version
    """The oldest cuDNN that it can use."""
    pins_cudnn: bool = False
    """Whether installing it puts exactly that cuDNN in place."""
    index: str | None = None
    obsolete: tuple[str, ...] = ()
    """Installed packages that must go afterwards. It shares no file with them."""
    remark: str = ""
    """What the user should know before installing it. It has no final full stop."""

    @property
    def distribution(self) -> str:
        return name_in(self.requirements[0])

    @property
    def options(self) -> tuple[str, ...]:
        return ("--extra-index-url", self.index) if self.index else ()


@dataclass(frozen=True)
class Companion:
    """The release of a package that was built for one build of a framework."""

    requirement: str
    index: str | None = None


def choose(facts: Facts, name: str, build: Build | None) -> Choice | Fix:
    """The best choice, or what to do where there is none. `build` is what is installed now."""
    offered = frameworks.checker_of(name).cuda_builds(facts, build)
    if isinstance(offered, Fix):
        return offered
    if build and build.cuda and not machine.suits(facts, build):
        offered = [choice for choice in offered if not _is_installed(choice, build)]
    if not offered:
        return Fix(f"ipygpu knows of no other build of {frameworks.title(name)} that suits this machine.")
    return next((choice for choice in offered if not rival(facts, name, choice)), offered[0])


def _is_installed(choice: Choice, build: Build) -> bool:
    return choice.version == public(build.version) and choice.cuda == (build.cuda or ())[: len(choice.cuda)]


def sharers(facts: Facts, name: str) -> list[Build]:
    """The other frameworks that run on NVIDIA's wheels in this environment."""
    builds = (install.build for other, install in facts.installs.items() if other != name)
    return [
        build
        for build in builds
        if build.cuda and not build.is_from_conda and facts.package(f"nvidia-cudnn-cu{build.cuda[0]}")
    ]


def rival(facts: Facts, name: str, choice: Choice) -> Build | None:
    """The framework that would lose its libraries to those of `choice`."""
    return next((other for other in sharers(facts, name) if not can_share(facts, choice, other)), None)


def can_share(facts: Facts, choice: Choice, other: Build) -> bool:
    """An environment has room for one cuDNN wheel and one NCCL wheel, whichever CUDA they are for."""
    if choice.cuda[0] != (other.cuda or (0,))[0]:
        return False
    if not (choice.cudnn and other.cudnn):
        return True
    ours, theirs = choice.cudnn[:2], other.cudnn[:2]
    if ours[0] != theirs[0] or (choice.pins_cudnn and ours < theirs):
        return False
    return ours <= theirs or not _pins_cudnn(facts, other)


def _pins_cudnn(facts: Facts, build: Build) -> bool:
    required = (requirement.name for package in build.packages for requirement in requirements_of(facts, package))
    return any(name.startswith("nvidia-cudnn") for name in required)
