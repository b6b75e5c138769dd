"""What the check needs to know about a lesser library, where its files can't tell."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ipygpu.facts import Build, Facts, Interpreter, Package, Request
from ipygpu.findings import Fix
from ipygpu.frameworks.base import machine
from ipygpu.frameworks.base.builds import owners
from ipygpu.frameworks.base.check import Checker, TrialScript
from ipygpu.frameworks.base.choices import Choice
from ipygpu.nvidia.libraries import cuda_of
from ipygpu.nvidia.versions import OLDEST_CAPABILITY
from ipygpu.system import elf
from ipygpu.system.files import list_folder
from ipygpu.system.linkage import DamagedError

_TRIALS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libraries", "trials")


@dataclass(frozen=True)
class Surroundings:
    """The process that would import a library."""

    interpreter: Interpreter
    system: str
    env: Mapping[str, str] = field(repr=False)
    builds: dict[str, Build]
    """The installed frameworks."""
    installed: frozenset[str]
    """The names of all distributions."""
    find: Callable[[str], str | None]
    """The file that the loader gives for a library's name."""
    toolkits: Callable[[], list[str]]
    """The folders on this machine that may be CUDA toolkits."""
    is_this_process: bool = False

    def in_wheels(self, *names: str) -> str | None:
        """A file in one of NVIDIA's wheels, by its path from that wheel's folder."""
        tops = [os.path.join(site, "nvidia") for site in self.interpreter.path]
        paths = (os.path.join(top, wheel, name) for top in tops for wheel in list_folder(top) for name in names)
        return next(filter(os.path.isfile, paths), None)


class Library(Checker):
    """As it stands, this serves for a library that has no description. Nothing here may import the library."""

    title = ""
    module = ""
    """What users import. A description's file has this name too."""
    other_name: str | None = None
    """What else users call it, spelt as a distribution's name is."""
    marker = "__init__.py"
    """A file whose size tells its distributions apart, where one has overwritten another."""
    opens_libraries = True
    """False where `plan` is empty on every system."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.title = self.title or name
        self.module = self.module or name
        self.distributions = self.distributions or re.escape(name)
        self._distributions = re.compile(self.distributions)
        script = os.path.join(_TRIALS, f"{self.module}.py")
        self.trial = TrialScript(script, {}) if type(self) is not Library else None

    def is_installed_by(self, distribution: str) -> bool:
        return bool(self._distributions.fullmatch(distribution))

    def is_called(self, name: str) -> bool:
        return self.is_installed_by(name) or name == self.other_name

    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
        marker = self.marker_in(location)
        claimants = owners(location, marker, packages, [package.name for package in packages])
        return Build(
            self.name, claimants[0].version if claimants else None, location, packages=claimants, modules=(self.module,)
        )

    def marker_in(self, location: str) -> str:
        return self.marker

    def describe(self, build: Build, around: Surroundings) -> Build:
        """`build` has its name, place and version. This adds the rest, above all `has_cuda`."""
        return build

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        """The libraries that a CUDA build opens, in its own order."""
        return []

    def doubt(self, build: Build) -> str | None:
        """Why its files can't show whether it can use the GPU, where that is so."""
        return None

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return Fix(f"Ask the makers of {self.title} for a build that suits this machine, or look in its manual.")

    def finds_its_wheels(self, build: Build, system: str) -> bool:
        return False


def cuda_versions(facts: Facts, offered: Iterable[int]) -> list[int]:
    """Those major versions that the driver and the GPUs run. The ones that the environment has come first."""
    present = machine.own_cuda_majors(facts)
    newest_gpu = machine.capabilities(facts)[-1:]
    usable = [
        major
        for major in offered
        if machine.driver_runs(facts, major) and all(gpu >= OLDEST_CAPABILITY.get(major, 0) for gpu in newest_gpu)
    ]
    return sorted(usable, key=lambda major: (major not in present, -major))


def linked_cuda(path: str) -> tuple[int, ...] | None:
    """The CUDA whose libraries this file is linked to."""
    with suppress(OSError, DamagedError):
        return cuda_of(elf.read(path).needed)
    return None


def has_kernels(path: str | None) -> bool | None:
    """Whether this shared library has GPU code. None where it can't be read, as on Windows."""
    with suppress(OSError, DamagedError):
        return elf.has_gpu_code(path) if path else None
    return None


def first_file(*paths: str) -> str | None:
    return next(filter(os.path.isfile, paths), None)


def lacks(build: Build, part: str) -> bool:
    """Whether that part was looked for, and is not there."""
    return part in build.parts and build.parts[part] is None
