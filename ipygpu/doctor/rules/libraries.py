"""Libraries that won't load, grouped by the one cause that explains them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ipygpu.display.words import capitalised, listing
from ipygpu.doctor.frameworks import FRAMEWORKS
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import Remedy, subject
from ipygpu.facts import Facts, Install, Lookup
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import NVML, is_driver, major_of, stem_of, title_of
from ipygpu.nvidia.libcuda import LIBCUDA

# The sets of variables under which a library may load, in the order that makes the best explanation.
_LOADS_UNDER = {
    "now": "path-set-too-late",
    "activated": "env-not-activated",
    "misspelt": "variable-misspelt",
    "mended": "path-entry-invalid",
    "shell": "path-not-inherited",
    "server": "path-not-inherited",
}


@dataclass(frozen=True)
class Miss:
    framework: str | None
    """None for the driver, which all of them need."""
    lookup: Lookup
    code: str
    cure: str | None = None
    """A file that would load."""
    victim: Lookup | None = None
    """What failed on a symbol, where `lookup` is the wrong copy that caused it."""


def awaits_nvml(facts: Facts, install: Install) -> bool:
    return facts.nvml is None and any(lookup.soname == NVML for lookup in install.lookups or ())


def own_copy(facts: Facts, soname: str) -> str | None:
    return next((copy.path for copy in facts.copies if copy.own and os.path.basename(copy.path) == soname), None)


def too_late(facts: Facts, framework: str | None, lookup: Lookup) -> str | None:
    """Why preloading another file for `lookup` would no longer help."""
    if lookup.mapped:
        return f"{lookup.path} is already loaded."
    for name, install in facts.installs.items():
        stage = FRAMEWORKS[name].OPENS_DRIVER_AT if framework is None else lookup.read_at
        if framework in (None, name) and install.progress.reached(stage):
            done = "been imported" if stage == "imported" else "listed its devices"
            return f"{advice.title(name)} has already {done}, and does not look again."
    if lookup.substitute and lookup.substitute in facts.mapped:
        return f"{lookup.substitute} is already loaded."
    return None


def unloadable(facts: Facts) -> Iterator[Finding]:
    driver = [miss for it in facts.driver_lookups if not it.ok for miss in _explain(facts, None, it, ())]
    groups: dict[tuple[str, str | None], list[Miss]] = {(miss.code, None): [miss] for miss in driver}
    for name, install in facts.installs.items():
        lookups = install.lookups or ()
        for miss in (miss for it in lookups if not it.ok for miss in _explain(facts, name, it, lookups)):
            shares_the_cause = (miss.code, None) in groups and miss.cure
            groups.setdefault((miss.code, None if shares_the_cause else name), []).append(miss)
    for (code, framework), misses in groups.items():
        yield _finding(facts, code, framework, misses)


def _explain(facts: Facts, framework: str | None, lookup: Lookup, lookups: tuple[Lookup, ...]) -> Iterator[Miss]:
    soname = lookup.soname
    if lookup.error and lookup.error.startswith(("undefined symbol", "version `")):
        strays = [it for it in lookups if it.soname in (soname, *lookup.needs) and it.path]
        cures = [(it, cure) for it in strays if (cure := own_copy(facts, it.soname)) and not facts.owns(it)]
        yield from (Miss(framework, it, "library-shadowed", cure, lookup) for it, cure in cures)
        if not cures and not any(not it.ok for it in lookups if it.soname in lookup.needs):
            yield Miss(framework, lookup, "library-mismatch")
    elif lookup.error:
        cure = None if facts.owns(lookup) else own_copy(facts, soname)
        yield Miss(framework, lookup, "library-shadowed" if cure else "library-damaged", cure)
    elif miss := _explain_absence(facts, framework, lookup):
        yield miss


def _explain_absence(facts: Facts, framework: str | None, lookup: Lookup) -> Miss | None:
    soname = lookup.soname
    for context, code in _LOADS_UNDER.items():
        elsewhere = facts.elsewhere.get(context)
        if elsewhere and (path := elsewhere.found.get(framework or "driver", {}).get(soname)):
            return Miss(framework, lookup, code, path)
    if any(os.path.basename(it.path) == soname and it.size_on_disk is None for it in facts.owned_files):
        return Miss(framework, lookup, "library-damaged")
    if copy := next((copy for copy in facts.copies if os.path.basename(copy.path) == soname), None):
        return Miss(framework, lookup, "library-unreachable", copy.path)
    if is_driver(soname) or {"other copies", "other variables"} & set(facts.pending):
        return None  # the driver's rules know better why a driver is absent
    return Miss(framework, lookup, "library-wrong-version" if _other_versions(facts, lookup) else "library-missing")


def _other_versions(facts: Facts, lookup: Lookup) -> list[str]:
    """Some other major of most libraries is on many machines. It is the story only where it was put in place."""
    name = lookup.soname.partition(".so")[0]
    on_path = facts.started.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [
        copy.path
        for copy in facts.copies
        if os.path.basename(copy.path).startswith(f"{name}.so.")
        and (copy.own or os.path.dirname(copy.path) in on_path or stem_of(name + ".so") == "cudnn")
    ]


def _finding(facts: Facts, code: str, framework: str | None, misses: list[Miss]) -> Finding:
    roles = {(miss.victim or miss.lookup).role for miss in misses}
    titles = list(dict.fromkeys(title_of(miss.lookup.soname) for miss in misses))
    libraries = [title for title in titles if title != title_of(LIBCUDA)]
    if len(libraries) > 3:
        titles = [*(title for title in titles if title not in libraries), f"{len(libraries)} CUDA libraries"]
    what, is_one = listing(titles), len(titles) == 1 and len(libraries) <= 3
    who = advice.title(framework) if framework else subject(facts)
    are, it, they = ("is", "it", "it") if is_one else ("are", "them", "they")
    title = {
        "path-set-too-late": f"LD_LIBRARY_PATH was set after {subject(facts)} started, too late to find {what}.",
        "env-not-activated": f"The conda environment was not activated, so {who} can't find {what}.",
        "variable-misspelt": f"LD_LIBRARY_PATH is misspelt, so {who} can't find {what}.",
        "path-entry-invalid": f"An entry of LD_LIBRARY_PATH can't work as typed, so {who} can't find {what}.",
        "path-not-inherited": f"{_who_has_it(facts, misses[0])} finds {what}, and {subject(facts)} does not.",
        "library-unreachable": f"{what} {are} installed, but {who} does not look where {they} {are}.",
        "library-shadowed": f"Another copy of {what} is found before the environment's own, and it does not work.",
        "library-mismatch": f"{what} can't load: the libraries that {they} use{'s' * is_one} are of another release.",
        "library-damaged": f"{what} {are} installed, but a file of {it} is missing or damaged.",
        "library-wrong-version": f"{who} needs another major version of {what} than the one installed.",
        "library-missing": f"{what} {are} not installed, and {who} needs {it}.",
    }[code]
    evidence = [*_needs(misses), *_cause(facts, code, misses)]
    if "required" not in roles:
        is_profiler = roles == {"profiler"}
        effect = "training works, but profiles have no GPU events" if is_profiler else "some linear algebra fails"
        evidence.append(f"effect: {effect}")
    if framework and not facts.installs[framework].exact:
        evidence.append("method: a plain search, because the loader can't be asked here")
    return Finding(
        code,
        "error" if "required" in roles else "warning",
        capitalised(title) if title.startswith("th") else title,
        tuple(dict.fromkeys(evidence)),
        _fix(facts, code, framework, misses),
        framework,
    )


def _who_has_it(facts: Facts, miss: Miss) -> str:
    return "Your terminal" if _loads_under(facts, "shell", miss) else "The Jupyter server"


def _loads_under(facts: Facts, context: str, miss: Miss) -> bool:
    elsewhere = facts.elsewhere.get(context)
    return elsewhere is not None and miss.lookup.soname in elsewhere.found.get(miss.framework or "driver", {})


def _needs(misses: list[Miss]) -> Iterator[str]:
    absent = [miss.lookup for miss in misses if miss.lookup.path is None]
    if absent:
        names = (
            it.soname + (f" (for {it.needed_by})" if it.needed_by and stem_of(it.needed_by) else "") for it in absent
        )
        yield f"needs: {', '.join(dict.fromkeys(names))}"
    for miss in misses:
        failed = miss.victim or miss.lookup
        if miss.lookup.path:
            yield f"gets: {miss.lookup.path}"
        if failed.error:
            yield f"error: {failed.soname}: {failed.error}"
        if miss.lookup.substitute:
            yield f"gets: {miss.lookup.substitute} instead, which is for CUDA {major_of(miss.lookup.substitute)}"


def _cause(facts: Facts, code: str, misses: list[Miss]) -> Iterator[str]:
    folders = dict.fromkeys(os.path.dirname(miss.cure) for miss in misses if miss.cure)
    aside = {
        "library-unreachable": ", which is not on its search path",
        "library-shadowed": ", the environment's own",
    }
    yield from (f"found: {folder}{aside.get(code, '')}" for folder in folders)
    if code == "path-set-too-late":
        yield "why: the loader reads LD_LIBRARY_PATH once, at start-up; %env and os.environ reach only children"
    elif code == "env-not-activated":
        yield f"why: activating {facts.interpreter.prefix} sets LD_LIBRARY_PATH, and a kernel starts without that"
    elif code == "variable-misspelt":
        yield from (f"set: {name}" for name, meant in facts.misspelt.items() if meant == "LD_LIBRARY_PATH")
    elif code == "path-entry-invalid":
        yield from (f"entry: {entry!r} is not a folder" for entry in facts.bad_entries)
    elif code == "path-not-inherited":
        yield f"why: {_where_it_was_lost(facts, misses[0])}"
    elif code == "library-wrong-version":
        yield from [f"found: {path}" for miss in misses for path in _other_versions(facts, miss.lookup)][:4]
    elif code == "library-damaged":
        names = {miss.lookup.soname for miss in misses}
        gone = (it for it in facts.owned_files if it.size_on_disk is None and os.path.basename(it.path) in names)
        yield from (f"gone: {file.path}, which {file.package} {file.version} lists" for file in gone)


def _where_it_was_lost(facts: Facts, miss: Miss) -> str:
    if _loads_under(facts, "server", miss):
        return "the Jupyter server has the path, so the kernel's spec or launcher replaces it"
    modules = facts.variables.get("shell", {}).get("LOADEDMODULES")
    source = "your shell's start-up files set LD_LIBRARY_PATH" + (f" (modules: {modules})" if modules else "")
    if facts.on("jupyterhub"):
        return f"{source}, and JupyterHub starts your server without running them"
    if facts.on("vscode"):
        return f"{source}, and VS Code keeps the variables that it had when its server started"
    started = "the Jupyter server" if "server" in facts.variables else subject(facts)
    return f"{source}, and {started} was started without them"


def _fix(facts: Facts, code: str, framework: str | None, misses: list[Miss]) -> Fix:
    cures = tuple(dict.fromkeys(miss.cure for miss in misses if miss.cure))
    if cures:
        late = next(filter(None, (too_late(facts, miss.framework, miss.lookup) for miss in misses)), None)
        offered = advice.offer(facts, Remedy(libraries=cures, activate=code == "env-not-activated", too_late=late))
        if code in ("variable-misspelt", "path-entry-invalid"):
            return replace(offered, text=f"Correct it where it is set. Until then: {offered.text}")
        return offered
    if framework is None or all(is_driver(miss.lookup.soname) for miss in misses):
        return Fix("Reinstall the NVIDIA driver, or ask your administrator to.")

    build = facts.installs[framework].build
    sonames = [miss.lookup.soname for miss in misses]
    paths = {miss.lookup.path for miss in misses}
    owners = [it for it in facts.owned_files if it.path in paths or os.path.basename(it.path) in sonames]
    if code == "library-damaged" and owners:
        commands = tuple(dict.fromkeys(advice.reinstall(facts, file) for file in owners))
        return Fix(f"Reinstall it{advice.then_restart(facts)}:", commands)
    is_mismatch = code == "library-mismatch"
    sonames += [needed for miss in misses for needed in miss.lookup.needs if is_mismatch]
    commands = advice.install_libraries(facts, build, sonames, upgrade=is_mismatch)
    if not commands:
        return Fix(f"Reinstall {advice.title(framework)}, or the system package that provides {listing(sonames)}.")
    return Fix(f"Install what {advice.named(build)} was built for{advice.then_restart(facts)}:", commands)
