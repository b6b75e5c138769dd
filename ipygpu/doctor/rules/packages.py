"""A package against the rest of its environment: the framework that it was built for, and what it requires."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu import frameworks
from ipygpu.display.words import capitalised, count, dotted
from ipygpu.facts import Build, Facts, Install, Unmet
from ipygpu.facts.tasks import Task
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base import fixes, install, installers, machine
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.fixes import target_name
from ipygpu.frameworks.base.requirements import normalised

_SHOWN = 8


def absent(facts: Facts) -> Iterator[Finding]:
    if facts.lacks(Task.GPU_PACKAGES):
        return
    for name in facts.asked:
        if name not in facts.every_install and name != facts.wanted:
            place = Evidence("looked in", f"{facts.interpreter.prefix} (Python {facts.interpreter.version})")
            title = f"{capitalised(target_name(facts))} has no package named {name}."
            yield Finding("package-missing", "error", title, (place,), Fix(_find_it(facts, name)), name)


def _find_it(facts: Facts, name: str) -> str:
    module = normalised(name).replace("-", "_")
    if facts.terminal and module in facts.terminal.interpreter.modules:
        return f"Use your terminal's Python, which has it: {facts.terminal.interpreter.executable}."
    if module in frameworks.checkers():
        return f"Install it. A check with --framework {module} gives the command."
    near = facts.near_names.get(name)
    return f"Did you mean {near}?" if near else "Install it here, or check the environment that has it."


def mismatch(facts: Facts) -> Iterator[Finding]:
    for name, library in facts.libraries.items():
        if library.mismatch and (host := facts.installs.get(library.build.runs_on or "")):
            framework = host.build
            kind = f"for CUDA {dotted(framework.cuda[:2])}" if framework.cuda else "with no CUDA"
            evidence = [
                Evidence("installed", f"{build_title(framework)}, {kind}"),
                Evidence("loader", library.mismatch),
            ]
            evidence[:0] = [
                Evidence("requires", _spelt(unmet)) for unmet in library.unmet if unmet.name == framework.name
            ]
            title = f"{build_title(library.build)} was built for another {frameworks.title(framework.name)}."
            fix = _matching_build(facts, library, framework)
            severity: Severity = "info" if _is_to_be_replaced(facts, framework) else "error"
            yield Finding("package-mismatch", severity, title, tuple(evidence), fix, name)


def cpu_only(facts: Facts) -> Iterator[Finding]:
    """Beside a framework that has no CUDA either, that framework's finding is the cause."""
    for name, library in facts.libraries.items():
        host = facts.installs.get(library.build.runs_on or "")
        if library.build.has_cuda is False and host and host.build.has_cuda:
            title = f"{build_title(library.build)} is a CPU-only build, although {build_title(host.build)} has CUDA."
            evidence = (Evidence("effect", "its own operations fail on a tensor that is on the GPU"),)
            yield Finding("cpu-only-build", "error", title, evidence, _matching_build(facts, library, host.build), name)


def _is_to_be_replaced(facts: Facts, framework: Build) -> bool:
    """Then the framework's own finding is the root cause."""
    return bool(facts.gpus) and not machine.suits(facts, framework)


def _matching_build(facts: Facts, library: Install, framework: Build) -> Fix:
    build, restart = library.build, fixes.then_restart(facts)
    if _is_to_be_replaced(facts, framework):
        return Fix(f"First follow the fix for {frameworks.title(framework.name)}, which replaces it. Then check again.")
    action = f"Install the {build.name} that goes with {build_title(framework)}{restart}:"
    companion = frameworks.checkers()[framework.name].companion(framework, build.name)
    if companion and not (framework.is_from_conda or (companion.index and facts.interpreter.manager == "pixi")):
        options = ("--extra-index-url", companion.index) if companion.index else ()
        return Fix(action, (install.pip_install(facts, [companion.requirement], *options),))
    # With the framework pinned, the installer has to find a release that accepts it.
    is_declared = any(unmet.name == framework.name for unmet in library.unmet)
    if framework.is_from_conda if build.is_from_conda else is_declared:
        return Fix(action, (install.add(facts, build, build.name),))
    return Fix(
        f"Get a build for {build_title(framework)} from its makers. Or compile it against that one, "
        f"which may need the CUDA toolkit{restart}:",
        (installers.compile_again(facts, build.name, build, "--no-build-isolation"),),
    )


def requirements(facts: Facts) -> Iterator[Finding]:
    for name, found in facts.every_install.items():
        if breaking := [unmet for unmet in found.unmet if unmet.proof]:
            first = breaking[0]
            there = f"{first.name} {first.installed} is installed" if first.installed else "it is not installed"
            title = f"{build_title(found.build)} needs {_spelt(first)}, and {there}."
            evidence = tuple(Evidence(unmet.name, unmet.proof or "") for unmet in breaking)
            command = install.add(facts, found.build, *map(_spelt, breaking))
            fix = Fix(f"Install what it needs{fixes.then_restart(facts)}:", (command,))
            yield Finding("requirement-unmet", "error", title, evidence, fix, name)


def harmless_requirements(facts: Facts) -> Iterator[Finding]:
    evidence = [
        Evidence(build_title(found.build), f"asks for {_spelt(unmet)}, and has {unmet.installed or 'none'}")
        for name, found in facts.every_install.items()
        if facts.is_wanted(name) and not found.mismatch and not any(unmet.proof for unmet in found.unmet)
        for unmet in found.unmet
        if not (unmet.name == "protobuf" and name in facts.installs and facts.package("tensorboard"))  # see its rule
    ]
    if evidence:
        one = len(evidence) == 1
        title = f"{count(len(evidence), 'requirement')} {'is' if one else 'are'} unmet, with no sign of harm."
        more = [Evidence("and", f"{len(evidence) - _SHOWN} more")] if len(evidence) > _SHOWN else []
        fix = Fix("Nothing, unless an import fails. If one does, suspect these first.")
        yield Finding("requirement-unmet", "info", title, (*evidence[:_SHOWN], *more), fix)


def _spelt(unmet: Unmet) -> str:
    return unmet.name + unmet.specifier


def damaged_records(facts: Facts) -> Iterator[Finding]:
    for name, library in facts.libraries.items():
        if library.damage:
            yield Finding(
                "package-record-damaged",
                "info",
                f"{build_title(library.build)} could be checked only in part: {library.damage}.",
                tuple(Evidence("record", package.metadata) for package in library.build.packages[:1]),
                Fix("Nothing, if it works. Installing it again writes a new record."),
                name,
            )
