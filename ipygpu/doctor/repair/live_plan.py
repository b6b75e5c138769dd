"""Works out which libraries to preload into a running process, and which of its variables to set."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ipygpu import frameworks
from ipygpu.display.words import listing
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.launcher import changed_variables
from ipygpu.doctor.repair import safety
from ipygpu.doctor.repair.checks import MAX_ROUNDS, Checks, automatic_fixes
from ipygpu.facts import Facts
from ipygpu.nvidia.libcuda import LIBCUDA
from ipygpu.nvidia.libraries import NVML, stem_of, title_of
from ipygpu.system.loader import library_path_variable, read_linkage, soname_of

_FOR_PROGRAMS = "for !python and !pip"


@dataclass(frozen=True)
class Plan:
    wanted: tuple[str, ...] = ()
    """The libraries that the findings ask for."""
    libraries: tuple[str, ...] = ()
    """Those and their dependencies, in the order of loading."""
    assign: dict[str, str] = field(default_factory=dict)
    prepend: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    """The folders in `prepend` that are there for their programs, and not for their libraries."""

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """The new values, for a process that has `env`."""
        return changed_variables(env, self.assign, self.prepend)

    def still_to_load(self, loaded: Iterable[str]) -> list[str]:
        sonames = set(map(soname_of, loaded))
        return [path for path in self.libraries if soname_of(path) not in sonames]

    def describe(self, loaded: Iterable[str]) -> list[str]:
        to_load = self.still_to_load(loaded)
        changes = [f"Preload {title_of(path)}: {path}" for path in to_load if path in self.wanted]
        if dependencies := listing(title_of(path) for path in to_load if path not in self.wanted):
            changes.append(f"Preload the dependencies: {dependencies}")
        changes += [f"Set {name}={value}" for name, value in self.assign.items()]
        for name, folders in self.prepend.items():
            for folder in folders:
                purpose = "for child processes" if name == "LD_LIBRARY_PATH" else "for its DLLs"
                changes.append(f"Put {folder} first on {name}, {_FOR_PROGRAMS if folder in self.programs else purpose}")
        return changes

    def as_cell(self) -> str:
        """The same repair as code that needs no ipygpu."""
        lines = ["import ctypes, os", *(f"ctypes.CDLL({path!r})" for path in self.libraries)]
        lines += [f"os.environ[{name!r}] = {value!r}" for name, value in self.assign.items()]
        lines += [
            f"os.environ[{name!r}] = os.pathsep.join(filter(None, [*{list(folders)!r}, os.environ.get({name!r})]))"
            for name, folders in self.prepend.items()
        ]
        return "\n".join(lines)


def make_plan(subject: Subject, before: Facts, checks: Checks) -> tuple[Plan, Facts]:
    """The plan, and the facts as they would be after it."""
    plan, expected = Plan(), before
    for _ in range(MAX_ROUNDS):
        extended = _extended(plan, expected, before)
        if extended == plan:
            break
        plan = extended
        now = dict(subject.now or subject.started)
        loaded = tuple(dict.fromkeys([*subject.loaded, *plan.libraries]))
        expected = checks.simulated(replace(subject, loaded=loaded, now=now | plan.variables(now)))
    safety.refuse_if_worse(before, expected)
    return plan, expected


def _extended(plan: Plan, facts: Facts, before: Facts) -> Plan:
    """Add what is still needed. `facts` are those that `plan` leads to."""
    wanted, programs, assign = list(plan.wanted), list(plan.programs), dict(plan.assign)
    for fix in automatic_fixes(facts):
        if fix.too_late is None:
            wanted += fix.libraries
            programs += fix.programs
            assign |= fix.variables
    wanted = list(dict.fromkeys([*wanted, *_nvml_beside_the_driver(wanted)]))

    library_folders, notes = _folders_for_children(wanted, before)
    if any(stem_of(path) == "cupti" for path in wanted):
        for name, checker in frameworks.checkers().items():
            if checker.looks_for_cupti_once and name in before.imported:
                why = f"{frameworks.title(name)} looks for CUPTI once"
                notes.append(f"If you have already taken a profile in this kernel, restart it: {why}.")
    programs = list(dict.fromkeys(programs))
    prepend, variable = {"PATH": tuple(programs)}, library_path_variable()
    prepend[variable] = tuple(dict.fromkeys([*prepend.get(variable, ()), *library_folders]))
    return Plan(
        wanted=tuple(wanted),
        libraries=_in_dependency_order(wanted, facts),
        assign=assign,
        prepend={name: folders for name, folders in prepend.items() if folders},
        notes=tuple(notes),
        programs=tuple(programs),
    )


def _nvml_beside_the_driver(libraries: list[str]) -> list[str]:
    """nvidia-smi and NCCL need NVML, even where no framework asks for it at the start."""
    folders = [os.path.dirname(path) for path in libraries if os.path.basename(path) == LIBCUDA]
    return [path for folder in folders if os.path.exists(path := os.path.join(folder, NVML))]


def _folders_for_children(wanted: list[str], before: Facts) -> tuple[list[str], list[str]]:
    """The folders to put on the library path, and a note for each one that must stay off it."""
    already_first = before.now.get(library_path_variable(), "").split(os.pathsep)[0]
    folders, notes = [], []
    for folder in dict.fromkeys(map(os.path.dirname, wanted)):
        if folder == already_first:
            continue
        if before.host.system == "Windows":  # cuDNN finds its parts only there, so this process needs it too
            folders.append(folder)
        elif reason := safety.why_unsafe(folder, wanted, before):
            notes.append(
                f"Child processes are not repaired: {folder} stays off LD_LIBRARY_PATH, because {reason}. "
                "To repair them too, run %gpufix --save and switch to the new kernel."
            )
        elif before.host.system == "Linux":
            folders.append(folder)
    return folders, notes


def _in_dependency_order(wanted: list[str], facts: Facts) -> tuple[str, ...]:
    """A library that is loaded by its path searches only its own RUNPATH, so we load its dependencies first."""
    lookups = [lookup for install in facts.every_install.values() for lookup in install.lookups or ()]
    working = [lookup.path for lookup in lookups if lookup.ok and lookup.path]
    # The best copy is one that is loaded already, then a wanted one, then one that a framework finds.
    preferred = {soname_of(path): path for path in (*working, *wanted, *facts.mapped)}
    ordered: list[str] = []

    def visit(path: str, dependents: tuple[str, ...]) -> None:
        if path in ordered or path in dependents or not os.path.exists(path):
            return
        for soname in _cuda_dependencies(path):
            if dependency := preferred.get(soname) or _nearest_copy(soname, os.path.dirname(path), facts):
                visit(dependency, (*dependents, path))
        ordered.append(path)

    for path in wanted:
        visit(path, ())
    return tuple(ordered)


def _cuda_dependencies(path: str) -> list[str]:
    return [soname for soname in read_linkage(path).needed if stem_of(soname)]


def _nearest_copy(soname: str, folder: str, facts: Facts) -> str | None:
    copies = [copy.path for copy in facts.copies if os.path.basename(copy.path) == soname]
    in_folder = [path for path in copies if os.path.dirname(path) == folder]
    return next(iter(in_folder or copies), None)
