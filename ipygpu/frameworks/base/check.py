"""What `%gpucheck` and `%gpufix` need to know about a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ipygpu.facts import Build, Facts, Interpreter, Package, Progress, Request, Stage, Variables
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.choices import Choice, Companion
from ipygpu.nvidia.probe import Device

Rule = Callable[[Facts], Iterable[Finding]]


@dataclass(frozen=True)
class TrialScript:
    """How `--run` tries a framework. The script defines `Trial`, which doctor/probes/run_framework.py describes."""

    path: str
    variables: Mapping[str, str]
    harmless_log_lines: tuple[str, ...] = ()
    """Patterns for the warnings that a healthy install logs."""


class Checker(ABC):
    """Only `read_build` is required. Nothing here may import the framework, or make it start."""

    # Packaging.
    distributions = ""
    """A pattern for the distributions that matter to it, besides the one of its own name."""
    conda_package: str | None = None
    """Where conda's name for it is not its own."""
    library_folders: tuple[str, ...] = ()
    """The folders under site-packages in which it bundles NVIDIA's libraries."""
    linked_as = ""
    """A pattern for the names of its shared libraries, which packages that are built on it link to."""
    symbols = ""
    """A pattern for the start of the symbols that those libraries define."""
    compiles_extensions = False
    """Whether packages can bring CUDA sources, and have it compile them on first use."""
    own_parts = ""
    """A pattern for other distributions that are part of it, and so are not listed as libraries."""
    watched_modules: tuple[str, ...] = ()
    """Other modules of which its rules need to know whether they are imported."""

    # Environment variables.
    read_once: Mapping[str, Stage] = {}
    """Its settings that are read once, and the stage by which it has read each."""
    variables: tuple[str, ...] = ()
    """Its other variables that bear on the GPU."""
    thread_variables: tuple[str, ...] = ()
    often_misspelt: tuple[str, ...] = ()

    # Behaviour.
    opens_driver_at: Stage = "listed"
    hides_empty_listing = False
    """Whether it can list the devices and find none, and leave no sign that it has looked."""
    lists_gpu_with_old_driver = False
    looks_for_cupti_once = False

    # Its own rules.
    build_rules: tuple[Rule, ...] = ()
    """For faults of the install itself. They come before the rules for its libraries, which they may explain."""
    rules: tuple[Rule, ...] = ()

    trial: TrialScript | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
        """What its installed files say. `location` is where importing it would lead."""

    def load_plan(self, build: Build, interpreter: Interpreter, system: str) -> list[Request]:
        """The libraries that a CUDA build opens, in its own order."""
        return []

    def progress(self) -> Progress:
        """How far it has got in this process, which has imported it or is importing it."""
        return Progress("imported")

    def is_using_gpu(self, progress: Progress) -> bool:
        return bool(progress.gpus)

    def ignored_gpus(self, gpus: Sequence[Device], variables: Variables) -> Sequence[Device]:
        """Those that CUDA can see, and that it leaves unused."""
        return ()

    def disabling_variable(self, variables: Variables) -> str | None:
        """The name of a variable that tells it not to use the GPU."""
        return None

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return ()

    def unsupported_system(self, system: str) -> Fix | None:
        """What to do on an operating system for which it has no CUDA build."""
        return None

    def conda_cuda_package(self) -> str:
        """The conda package that has a CPU build and a CUDA build."""
        return self.conda_package or self.name

    def conda_cuda_spec(self, version: str) -> str:
        return f"{self.conda_cuda_package()}={version}=cuda*"

    def refusal(self, build: Build, package: str, version: str) -> str | None:
        """Why it will not be imported beside this version of a package, which is one that its requirements exclude."""
        return None

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        """The CUDA builds that could replace `build` on this machine, best first, or what to do where there is none."""
        return Fix("Install a build of it that has CUDA.")

    def with_libraries(self, build: Build) -> str | None:
        """What to ask pip for, to get this build with all of its CUDA libraries."""
        return None

    def finds_its_wheels(self, build: Build, system: str) -> bool:
        """Whether it looks in the folders of NVIDIA's wheels without a repair."""
        return True

    def companion(self, build: Build, package: str) -> Companion | None:
        """The release of `package` that goes with this build, where the framework's makers publish one."""
        return None

    def restore_bundle(self, facts: Facts, build: Build) -> tuple[str, ...]:
        """The commands that reinstall a build whose own wheel holds the CUDA libraries."""
        return ()
