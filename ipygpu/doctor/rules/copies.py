"""Libraries that load, but are the wrong copy."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ipygpu.display.words import dotted, listing
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import Remedy
from ipygpu.doctor.rules.libraries import own_copy, too_late
from ipygpu.facts import Facts, Install, Lookup, OwnedFile
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import is_driver, stem_of, title_of


def _strays(facts: Facts, lookups: list[Lookup]) -> dict[Lookup, str]:
    """Those that come from outside the environment although it has its own."""
    outside = [it for it in lookups if it.ok and not facts.owns(it) and not is_driver(it.soname)]
    return {lookup: cure for lookup in outside if (cure := own_copy(facts, lookup.soname))}


def _prefer_own(facts: Facts, framework: str, strays: dict[Lookup, str]) -> Fix:
    late = next(filter(None, (too_late(facts, framework, lookup) for lookup in strays)), None)
    return advice.offer(facts, Remedy(libraries=tuple(strays.values()), too_late=late))


def cudnn(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        parts = [it for it in install.lookups or () if stem_of(it.soname) == "cudnn" and it.ok]
        folders = list(dict.fromkeys(it.real_folder for it in parts))
        needed, found = install.build.cudnn, install.cudnn
        strays = _strays(facts, parts)
        # A newer minor version is fine, and the patch level never matters.
        if parts and needed and found and found[:2] < needed[:2]:
            yield _too_old(facts, install, parts[0], strays)
        elif len(folders) > 1:
            yield Finding(
                "cudnn-mixed",
                "error",
                f"{advice.title(name)} would load parts of cuDNN from {len(folders)} installs.",
                tuple(
                    f"from: {folder} ({', '.join(it.soname for it in parts if it.real_folder == folder)})"
                    for folder in folders
                ),
                _prefer_own(facts, name, strays) if strays else Fix("Keep one of these installs on the path."),
                name,
            )


def _too_old(facts: Facts, install: Install, front: Lookup, strays: dict[Lookup, str]) -> Finding:
    build = install.build
    others = [advice.title(name) for name in facts.imported if name in facts.installs and name != build.name]
    evidence = [f"gets: {front.path}", "effect: the GPU is listed, and the first convolution fails"]
    if front.mapped and others:
        evidence.insert(1, f"why: it was loaded first, perhaps by {listing(others)}")
    if strays:
        fix = _prefer_own(facts, build.name, strays)
    else:
        commands = advice.install_libraries(facts, build, [front.soname], upgrade=True)
        fix = Fix(f"Install a newer cuDNN{advice.then_restart(facts)}:", commands)
    needed = dotted((build.cudnn or ())[:2])
    title = f"{advice.named(build)} needs cuDNN {needed} or later, and gets {dotted(install.cudnn or ())}."
    return Finding("cudnn-too-old", "error", title, tuple(evidence), fix, build.name)


def shadowing(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        lookups = list(install.lookups or ())
        strays = _strays(facts, [it for it in lookups if stem_of(it.soname) != "cudnn"])
        if strays and all(it.error is None for it in lookups):
            what = listing(title_of(it.soname) for it in strays)
            yield Finding(
                "library-from-elsewhere",
                "info",
                f"{advice.title(name)} takes {what} from outside its environment.",
                tuple(dict.fromkeys(f"from: {lookup.folder}" for lookup in strays)),
                Fix("Nothing: they load. If you meet odd errors, take that folder off LD_LIBRARY_PATH."),
                name,
            )


def overwritten(facts: Facts) -> Iterator[Finding]:
    claims: dict[str, list[OwnedFile]] = {}
    for file in facts.owned_files:
        claims.setdefault(file.path, []).append(file)
    for name, install in facts.installs.items():
        suffix = f"-cu{install.build.cuda[0]}" if install.build.cuda else ""
        losers, winners = {}, {}
        for files in (claims.get(lookup.path or "", []) for lookup in install.lookups or ()):
            intact = [file for file in files if file.size == file.size_on_disk and re.search(r"-cu\d+$", file.package)]
            lost = [file for file in files if file.package.endswith(suffix) and file.size != file.size_on_disk]
            if intact and lost:
                winners[intact[0].package], losers[lost[0].package] = intact[0], lost[0]
        if losers:
            yield Finding(
                "library-overwritten",
                "warning",
                f"{listing(winners)} overwrote files of {listing(losers)}, which {advice.title(name)} was built for.",
                tuple(f"file: {file.path}" for file in losers.values()),
                Fix(
                    "Frameworks for two CUDA majors can't share these files, so give each its own environment. "
                    f"To restore the ones for {advice.title(name)}:",
                    tuple(advice.reinstall(facts, file) for file in losers.values()),
                ),
                name,
            )


def installed_after_import(facts: Facts) -> Iterator[Finding]:
    """The loader remembers that a folder did not exist, so only preloading reaches one made later."""
    for name, install in facts.installs.items():
        progress = install.progress
        if progress.stage == "absent" or progress.imported_before is None or name != "tensorflow":
            continue
        since = progress.imported_after or facts.target.started_at or 0
        late = [
            it
            for it in install.lookups or ()
            if it.ok and not it.mapped and not it.needed_by and "cudnn_" not in it.soname
            if install.folder_times.get(it.folder, 0) > since and not too_late(facts, name, it)
        ]
        if late:
            is_certain = any(install.folder_times[it.folder] > progress.imported_before for it in late)
            what, was = listing(title_of(it.soname) for it in late), "was" if is_certain else "may have been"
            yield Finding(
                "installed-after-import",
                "warning" if is_certain else "info",
                f"{advice.title(name)} {was} imported before {what} was installed.",
                (
                    *dict.fromkeys(f"folder: {it.folder}" for it in late),
                    "effect: a folder that did not exist at the import is not searched again",
                ),
                advice.offer(facts, Remedy(libraries=tuple(it.path or "" for it in late))),
                name,
            )
