"""The finding for each group of libraries that won't load."""

from __future__ import annotations

import ntpath
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ipygpu import frameworks
from ipygpu.display.words import capitalised, listing
from ipygpu.doctor.rules import dlls, driver_fixes, system_libraries
from ipygpu.doctor.rules.library_failures import Failure, grouped_failures, loads_under, other_versions, own_copy
from ipygpu.doctor.rules.library_installs import install_fix
from ipygpu.facts import Facts, Install, Lookup
from ipygpu.facts.tasks import Task
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.fixes import AutomaticFix, target_name
from ipygpu.nvidia.libcuda import LIBCUDA
from ipygpu.nvidia.libraries import NVML, is_driver, major_of, stem_of, title_of
from ipygpu.system.loader import library_path_variable


def awaits_nvml(facts: Facts, install: Install) -> bool:
    return facts.nvml is None and any(lookup.soname == NVML for lookup in install.lookups or ())


def too_late(facts: Facts, framework: str | None, lookup: Lookup) -> str | None:
    """Why preloading another file for `lookup` would no longer help."""
    if lookup.mapped:
        return f"{lookup.path} is already loaded."
    for name, install in facts.installs.items():
        stage = frameworks.checkers()[name].opens_driver_at if framework is None else lookup.read_at
        if framework in (None, name) and install.progress.reached(stage):
            done = "been imported" if stage == "imported" else "listed its devices"
            return f"{frameworks.title(name)} has already {done}, and does not look again."
    if lookup.substitute and lookup.substitute in facts.mapped:
        return f"{lookup.substitute} is already loaded."
    return None


def unloadable(facts: Facts) -> Iterator[Finding]:
    yield from system_libraries.findings(facts)
    for group, failures in grouped_failures(facts).items():
        yield _finding(facts, group.code, group.framework, failures)


def profiler_fault(facts: Facts) -> Finding | None:
    """The finding that explains why the wanted framework's profiler can't load its library."""
    for group, failures in grouped_failures(facts).items():
        if any(failure.failed.role == "profiler" and facts.is_wanted(failure.framework) for failure in failures):
            return _finding(facts, group.code, group.framework, failures)
    return None


def _finding(facts: Facts, code: str, framework: str | None, failures: list[Failure]) -> Finding:
    roles = {failure.failed.role for failure in failures}
    evidence = [*_symptoms(failures), *_cause(facts, code, failures)]
    if roles == {"profiler"}:
        evidence.append(Evidence("effect", "training works, but profiles have no GPU events"))
    elif "required" not in roles:
        is_cudnn = all(stem_of(failure.lookup.soname) == "cudnn" for failure in failures)
        effect = "a few special operations fail" if is_cudnn else "some linear algebra fails"
        evidence.append(Evidence("effect", "some of its operations fail" if framework in facts.libraries else effect))
    if framework and not facts.every_install[framework].exact:
        evidence.append(Evidence("method", "a plain search, because the loader can't be asked here"))
    severity: Severity = "error" if "required" in roles else "warning"
    return Finding(
        code,
        "info" if code == "unknown" else severity,
        _title(facts, code, framework, failures),
        tuple(dict.fromkeys(evidence)),
        _fix(facts, code, framework, failures),
        framework,
    )


def _title(facts: Facts, code: str, framework: str | None, failures: list[Failure]) -> str:
    titles = list(dict.fromkeys(dlls.title(failure.lookup) for failure in failures))
    is_one = len(titles) == 1
    libraries = [title for title in titles if title != title_of(LIBCUDA)]
    if len(libraries) > 3:
        titles = [*(title for title in titles if title not in libraries), f"{len(libraries)} CUDA libraries"]
    what, target = listing(titles), target_name(facts)
    what_first = re.sub(r"^the ", "The ", what)  # cuDNN keeps its small letter
    who = frameworks.title(framework) if framework else target
    who_first = who if framework else capitalised(who)
    are, them, they, use = ("is", "it", "it", "uses") if is_one else ("are", "them", "they", "use")
    finder = "Your terminal" if loads_under(facts, "shell", failures[0]) else "The Jupyter server"
    path = library_path_variable(facts.host.system)
    is_own = all(own_copy(facts, failure.lookup.soname) == failure.replacement for failure in failures)
    better = "the environment's own" if is_own else "a sound one"
    return {
        "path-set-too-late": f"LD_LIBRARY_PATH was set after {target} started, too late to find {what}.",
        "env-not-activated": f"The conda environment was not activated, so {who} can't find {what}.",
        "variable-misspelt": f"LD_LIBRARY_PATH is misspelt, so {who} can't find {what}.",
        "path-entry-invalid": f"An entry of {path} can't work as typed, so {who} can't find {what}.",
        "path-not-inherited": f"{finder} finds {what}, and {target} does not.",
        "library-unreachable": f"{what_first} {are} installed, but {who} does not look where {they} {are}.",
        "library-shadowed": f"Another copy of {what} is found before {better}, and it does not work.",
        "library-mismatch": f"{what_first} can't load: the libraries that {they} {use} are of another release.",
        "library-damaged": f"{what_first} {are} installed, but a file of {them} is missing or damaged.",
        "library-wrong-version": f"{who_first} needs another major version of {what} than the one installed.",
        "library-misnamed": f"{what_first} {are} installed, but under another name than the one that {who} asks for.",
        "library-missing": f"{what_first} {are} not installed, and {who} needs {them}.",
        "unknown": f"{who_first} does not find {what}, and the search for {them} elsewhere did not finish.",
    }[code]


def _symptoms(failures: list[Failure]) -> Iterator[Evidence]:
    absent = [failure.lookup for failure in failures if failure.lookup.path is None]
    if absent:
        yield Evidence("needs", ", ".join(dict.fromkeys(map(_with_asker, absent))))
    for failure in failures:
        if failure.lookup.path:
            yield Evidence("gets", failure.lookup.path)
        if failure.failed.error:
            yield Evidence("error", f"{failure.failed.soname}: {failure.failed.error}")
        if substitute := failure.lookup.substitute:
            yield Evidence("gets", f"{substitute} instead, a file from CUDA {major_of(substitute)}")


def _with_asker(lookup: Lookup) -> str:
    is_for_nvidia_library = lookup.needed_by and stem_of(lookup.needed_by)
    return f"{lookup.soname} (for {lookup.needed_by})" if is_for_nvidia_library else lookup.soname


def _cause(facts: Facts, code: str, failures: list[Failure]) -> Iterator[Evidence]:
    path = library_path_variable(facts.host.system)
    remarks = {"library-unreachable": ", which is not on its search path"}
    if all(os.path.dirname(failure.replacement or "") in facts.own_folders for failure in failures):
        remarks["library-shadowed"] = ", the environment's own"
    folders = dict.fromkeys(os.path.dirname(failure.replacement) for failure in failures if failure.replacement)
    yield from (Evidence("found", folder + remarks.get(code, "")) for folder in folders)
    if code == "path-set-too-late":
        why = "the loader reads LD_LIBRARY_PATH once, at start-up; %env and os.environ reach only child processes"
        yield Evidence("why", why)
    elif code == "env-not-activated":
        why = f"activating {facts.interpreter.prefix} sets {path}, and a kernel starts without that"
        yield Evidence("why", why)
    elif code == "variable-misspelt":
        yield from (Evidence("set", name) for name, meant in facts.misspelt.items() if meant == "LD_LIBRARY_PATH")
    elif code == "path-entry-invalid":
        yield from (Evidence("entry", f"{entry!r} is not a folder") for entry in facts.bad_entries)
    elif code == "path-not-inherited":
        yield Evidence("why", _where_the_path_was_lost(facts, failures[0]))
    else:
        yield from _files_on_disk(facts, code, failures)
    if facts.host.system == "Windows":
        yield from dlls.why(facts, code, was_added=loads_under(facts, "added", failures[0]))


def _files_on_disk(facts: Facts, code: str, failures: list[Failure]) -> Iterator[Evidence]:
    if code == "library-wrong-version":
        paths = [path for failure in failures for path in other_versions(facts, failure.lookup)]
        yield from (Evidence("found", path) for path in paths[:4])
    elif code == "library-misnamed":
        yield Evidence("found", dlls.cupti_to_copy(facts, failures[0].lookup) or "")
    elif code == "library-damaged":
        names = {failure.lookup.soname for failure in failures}
        for file in facts.owned_files:
            if file.size_on_disk is None and ntpath.basename(file.path) in names:
                yield Evidence("gone", f"{file.path}, which {file.package} {file.version} lists")
    elif code == "library-missing" and facts.lacks(Task.SHELL):
        yield Evidence("not searched", "the folders that only your terminal knows, because it gave no answer")


def _where_the_path_was_lost(facts: Facts, failure: Failure) -> str:
    if facts.host.system == "Windows" and dlls.was_taken_off_path(facts, failure.replacement or ""):
        return f"that folder was on PATH at the start, and code in {target_name(facts)} has replaced PATH since"
    if loads_under(facts, "server", failure):
        return "the Jupyter server has the path, so the kernel's spec or launcher replaces it"
    started = "the Jupyter server" if "server" in facts.variables else target_name(facts)
    if facts.host.system == "Windows":
        program = "VS Code" if facts.on("vscode") else started
        return f"Windows's settings have that folder on PATH, but {program} keeps the PATH that it was started with"
    modules = facts.variables.get("shell", {}).get("LOADEDMODULES")
    source = "your shell's start-up files set LD_LIBRARY_PATH" + (f" (modules: {modules})" if modules else "")
    if facts.on("jupyterhub"):
        return f"{source}, and JupyterHub starts your server without running them"
    if facts.on("vscode"):
        return f"{source}, and VS Code keeps the variables that it had when its server started"
    return f"{source}, and {started} was started without them"


def _would_lose_its_copy(facts: Facts, replacements: tuple[str, ...]) -> str | None:
    """A process has one library of each name, so a lesser library's repair must leave the frameworks theirs."""
    offered = {os.path.basename(path): os.path.dirname(path) for path in replacements}
    for name, install in facts.installs.items():
        in_use = (lookup for lookup in install.lookups or () if lookup.ok and lookup.soname in offered)
        if any(offered[lookup.soname] not in (lookup.folder, lookup.real_folder) for lookup in in_use):
            return frameworks.title(name)
    return None


def _fix(facts: Facts, code: str, framework: str | None, failures: list[Failure]) -> Fix:
    if code == "unknown":
        return Fix("Check again, and allow longer with --timeout. A slow or networked disk is the usual cause.")
    lookups = [failure.lookup for failure in failures]
    if facts.host.system == "Windows" and (by_hand := dlls.fix_by_hand(facts, code, lookups)):
        return by_hand
    if replacements := tuple(dict.fromkeys(failure.replacement for failure in failures if failure.replacement)):
        if framework in facts.libraries and (loser := _would_lose_its_copy(facts, replacements)):
            return Fix(f"These would replace the copies that {loser} uses, so keep the two in separate environments.")
        late = next(filter(None, (too_late(facts, failure.framework, failure.lookup) for failure in failures)), None)
        fix = AutomaticFix(libraries=replacements, activate=code == "env-not-activated", too_late=late)
        offered = fixes.offer(facts, fix)
        if code in ("variable-misspelt", "path-entry-invalid"):
            return replace(offered, text=f"Correct it where it is set. Until then: {offered.text}")
        return dlls.for_store_python(facts, offered)
    if framework is None or all(is_driver(lookup.soname) for lookup in lookups):
        return driver_fixes.repair(facts, "Reinstall the NVIDIA driver.")
    return install_fix(facts, code, framework, lookups)
