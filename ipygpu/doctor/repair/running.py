"""Mends this process: preloads libraries, and sets the variables that are still to be read."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ipygpu.display.words import listing
from ipygpu.doctor.checking import Examiner
from ipygpu.doctor.gather import subjects
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.probes import script
from ipygpu.doctor.repair import effects
from ipygpu.doctor.repair.result import Repair
from ipygpu.doctor.report import Report
from ipygpu.doctor.rules.advice import Remedy
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.frameworks.base import history
from ipygpu.nvidia.catalog import NVML, stem_of, title_of
from ipygpu.nvidia.libcuda import LIBCUDA
from ipygpu.system import elf
from ipygpu.system.children import records
from ipygpu.system.loader import soname_of

_loaded: list[ctypes.CDLL] = []


@dataclass(frozen=True)
class Plan:
    cures: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The cures and all that they need, each after what it needs."""
    assign: dict[str, str] = field(default_factory=dict)
    prepend: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        paths = {name: os.pathsep.join(filter(None, (*it, env.get(name)))) for name, it in self.prepend.items()}
        return self.assign | paths

    def describe(self, mapped: Iterable[str]) -> list[str]:
        loaded = set(map(soname_of, mapped))
        fresh = [path for path in self.libraries if soname_of(path) not in loaded]
        needs = listing(title_of(path) for path in fresh if path not in self.cures)
        reasons = {"PATH": ", for !python and !pip", "LD_LIBRARY_PATH": ", for child processes"}
        return [
            *(f"Preload {title_of(path)}: {path}" for path in fresh if path in self.cures),
            *([f"Preload what that needs: {needs}"] if needs else []),
            *(f"Set {name}={value}" for name, value in self.assign.items()),
            *(f"Put {it} first on {name}{reasons[name]}" for name, folders in self.prepend.items() for it in folders),
        ]

    def as_cell(self) -> str:
        """The same repair as code that needs no ipygpu."""
        lines = ["import ctypes, os", *(f"ctypes.CDLL({path!r})" for path in self.libraries)]
        lines += [f"os.environ[{name!r}] = {value!r}" for name, value in self.assign.items()]
        lines += [
            f"os.environ[{name!r}] = os.pathsep.join(filter(None, [*{list(folders)!r}, os.environ.get({name!r})]))"
            for name, folders in self.prepend.items()
        ]
        return "\n".join(lines)


def mend(subject: Subject, examiner: Examiner, *, dry_run: bool) -> Repair:
    plan, before, expected = make_plan(subject, examiner)
    changes = plan.describe(subject.mapped)
    if not changes:
        return _conclude(before, [], ())
    _rehearse(plan, subject, examiner)
    if dry_run:
        summary = "Nothing was changed. This is what %gpufix would do."
        return Repair("planned", summary, changes=changes, notes=plan.notes, report=Report(expected))
    _apply(plan, subject)
    return _conclude(examiner.facts(subjects.this_process()), changes, plan.notes)


def _conclude(facts: Facts, changes: list[str], notes: tuple[str, ...]) -> Repair:
    report = Report(facts)
    faults = [finding for finding in report.findings if finding.severity != "info"]
    is_late = any(
        finding.code in ("restart-needed", "setting-too-late")
        or (isinstance(finding.fix, Remedy) and finding.fix.too_late)
        for finding in faults
    )
    if is_late:
        summary = "It is too late to repair this kernel while it runs: a restart is needed."
        return Repair("restart-needed", summary, changes=changes, notes=notes, report=report)
    if changes:
        lead = "Repaired." if report.gpu_usable and report.verdict != "error" else "Repaired what could be."
        return Repair("repaired", f"{lead} {report.summary}", changes=changes, notes=notes, report=report)
    lead = "What is left is not something that %gpufix can change." if faults else "There is nothing to repair."
    return Repair("unchanged", f"{lead} {report.summary}", report=report)


def make_plan(subject: Subject, examiner: Examiner) -> tuple[Plan, Facts, Facts]:
    """The plan, with the facts before it and as they would be after it."""
    before = facts = examiner.facts(subject)
    plan = Plan()
    for _ in range(effects.ROUNDS):
        extended = _extended(plan, [it for it in effects.remedies(facts) if it.too_late is None], facts, before)
        if extended == plan:
            break
        plan = extended
        now = dict(subject.now or subject.started)
        fresh = [path for path in plan.libraries if path not in subject.mapped]
        facts = examiner.facts(replace(subject, mapped=(*subject.mapped, *fresh), now=now | plan.variables(now)))
    if victim := effects.made_worse(before, facts):
        raise IpygpuError(
            f"Nothing was changed: the repair would break {victim}. Give each framework its own environment."
        )
    return plan, before, facts


def _extended(plan: Plan, remedies: list[Remedy], facts: Facts, before: Facts) -> Plan:
    cures = [*plan.cures, *(path for remedy in remedies for path in remedy.libraries)]
    # nvidia-smi and NCCL need NVML even where no framework asks for it at the start.
    beside = (os.path.join(os.path.dirname(path), NVML) for path in list(cures) if os.path.basename(path) == LIBCUDA)
    cures = list(dict.fromkeys([*cures, *filter(os.path.exists, beside)]))
    programs = [*plan.prepend.get("PATH", ()), *(folder for remedy in remedies for folder in remedy.programs)]

    has = before.now.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    folders = [folder for folder in dict.fromkeys(map(os.path.dirname, cures)) if folder not in has[:1]]
    harms = {folder: effects.harm_of(folder, cures, before) for folder in folders}
    for_children = [folder for folder in folders if not harms[folder] and before.host.system == "Linux"]
    notes = [
        f"Child processes are not repaired: {folder} stays off LD_LIBRARY_PATH, because {harm}. "
        "%gpufix --save covers them."
        for folder, harm in harms.items()
        if harm
    ]
    if "tensorflow" in before.imported and any(stem_of(path) == "cupti" for path in cures):
        notes.append("If you have already taken a profile in this kernel, restart it: TensorFlow looks for CUPTI once.")
    prepend = {"PATH": tuple(dict.fromkeys(programs)), "LD_LIBRARY_PATH": tuple(for_children)}
    return Plan(
        cures=tuple(cures),
        libraries=_in_dependency_order(cures, facts),
        assign=plan.assign | {name: value for remedy in remedies for name, value in remedy.variables.items()},
        prepend={name: folders for name, folders in prepend.items() if folders},
        notes=tuple(notes),
    )


def _in_dependency_order(cures: list[str], facts: Facts) -> tuple[str, ...]:
    """Loaded by path, a library has only its own RUNPATH, so each of its needs is chosen and loaded first."""
    # Later entries win: what is loaded already, then the cures, then what the frameworks get, then any copy.
    working = [it.path for install in facts.installs.values() for it in install.lookups or () if it.ok and it.path]
    chosen = {soname_of(path): path for path in (*working, *cures, *facts.mapped)}
    ordered: dict[str, None] = {}

    def visit(path: str, trail: tuple[str, ...]) -> None:
        if path in ordered or path in trail or not os.path.exists(path):
            return
        for soname in filter(stem_of, elf.read(path).needed if not path.endswith(".dll") else ()):
            copies = [copy.path for copy in facts.copies if os.path.basename(copy.path) == soname]
            copies.sort(key=lambda copy: os.path.dirname(copy) != os.path.dirname(path))
            if needed := chosen.get(soname) or next(iter(copies), None):
                visit(needed, (*trail, path))
        ordered[path] = None

    for cure in cures:
        visit(cure, ())
    return tuple(ordered)


def _rehearse(plan: Plan, subject: Subject, examiner: Examiner) -> None:
    if not plan.libraries:
        return
    argv = [subject.python, "-I", "-S", "-B", script("load_libraries"), *plan.libraries]
    outcome = examiner.children.run(argv, env=subject.env, cwd=subject.target.cwd, timeout=examiner.options.timeout)
    if outcome.failure:
        answer = records(outcome.stdout)
        why = answer.get("error") or f"the child {outcome.failure}"
        raise IpygpuError(
            f"Nothing was changed: in a trial in a child process, {answer.get('library')} did not load ({why})."
        )


def _apply(plan: Plan, subject: Subject) -> None:
    """Libraries first: they can't be unloaded, and if one fails the variables are still as they were."""
    mapped = set(map(soname_of, subject.mapped))
    for path in plan.libraries:
        if soname_of(path) not in mapped:
            try:
                _loaded.append(ctypes.CDLL(path))
            except OSError as error:
                raise IpygpuError(
                    f"The repair stopped, because {path} did not load ({error}). No variable was changed, and the "
                    "libraries before it stay loaded until a restart. Try %gpufix --save."
                ) from None
        if path not in history.preloaded:
            history.preloaded.append(path)
    os.environ.update(plan.variables(dict(os.environ)))
