"""Libraries that load, but are the wrong copy."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ipygpu import frameworks
from ipygpu.display.words import dotted, listing
from ipygpu.doctor.rules.libraries import own_copy, too_late
from ipygpu.facts import Facts, Install, Lookup, OwnedFile
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.fixes import AutomaticFix
from ipygpu.frameworks.base.install import install_libraries, reinstall
from ipygpu.nvidia.libraries import is_driver, stem_of, title_of


def _from_outside(facts: Facts, lookups: list[Lookup]) -> dict[Lookup, str]:
    """Those that come from outside the environment although it has its own copy, each with that copy."""
    outside = [lookup for lookup in lookups if lookup.ok and not facts.owns(lookup) and not is_driver(lookup.soname)]
    return {lookup: own for lookup in outside if (own := own_copy(facts, lookup.soname))}


def _prefer_own(facts: Facts, framework: str, outside: dict[Lookup, str]) -> Fix:
    late = next(filter(None, (too_late(facts, framework, lookup) for lookup in outside)), None)
    return fixes.offer(facts, AutomaticFix(libraries=tuple(outside.values()), too_late=late))


def cudnn(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        parts = [lookup for lookup in install.lookups or () if stem_of(lookup.soname) == "cudnn" and lookup.ok]
        by_folder: dict[str, list[str]] = {}
        for part in parts:
            by_folder.setdefault(part.real_folder, []).append(part.soname)
        needed, found = install.build.cudnn, install.cudnn
        outside = _from_outside(facts, parts)
        # A newer minor version is fine, and the patch level never matters.
        if parts and needed and found and found[:2] < needed[:2]:
            yield _cudnn_too_old(facts, install, parts[0], outside)
        elif len(by_folder) > 1:
            yield Finding(
                "cudnn-mixed",
                "error",
                f"{frameworks.title(name)} would load parts of cuDNN from {len(by_folder)} installs.",
                tuple(Evidence("from", f"{folder} ({', '.join(sonames)})") for folder, sonames in by_folder.items()),
                _prefer_own(facts, name, outside) if outside else Fix("Keep one of these installs on the path."),
                name,
            )


def _cudnn_too_old(facts: Facts, install: Install, libcudnn: Lookup, outside: dict[Lookup, str]) -> Finding:
    build = install.build
    others = [frameworks.title(name) for name in facts.imported if name in facts.installs and name != build.name]
    evidence = [Evidence("gets", libcudnn.path or "")]
    if libcudnn.mapped and others:
        evidence.append(Evidence("why", f"it was loaded first, perhaps by {listing(others)}"))
    evidence.append(Evidence("effect", "the GPU is listed, and the first convolution fails"))
    if outside:
        fix = _prefer_own(facts, build.name, outside)
    else:
        commands = install_libraries(facts, build, [libcudnn.soname], upgrade=True)
        fix = Fix(f"Install a newer cuDNN{fixes.then_restart(facts)}:", commands)
    needed = dotted((build.cudnn or ())[:2])
    title = f"{build_title(build)} needs cuDNN {needed} or later, and gets {dotted(install.cudnn or ())}."
    return Finding("cudnn-too-old", "error", title, tuple(evidence), fix, build.name)


def shadowing(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        lookups = install.lookups or ()
        outside = _from_outside(facts, [lookup for lookup in lookups if stem_of(lookup.soname) != "cudnn"])
        if outside and all(lookup.error is None for lookup in lookups):
            libraries = listing(title_of(lookup.soname) for lookup in outside)
            yield Finding(
                "library-from-elsewhere",
                "info",
                f"{frameworks.title(name)} takes {libraries} from outside its environment.",
                tuple(dict.fromkeys(Evidence("from", lookup.folder) for lookup in outside)),
                Fix("Nothing: they load. If you meet odd errors, take that folder off LD_LIBRARY_PATH."),
                name,
            )


def overwritten(facts: Facts) -> Iterator[Finding]:
    claims: dict[str, list[OwnedFile]] = {}
    for file in facts.owned_files:
        claims.setdefault(file.path, []).append(file)
    for name, install in facts.installs.items():
        who, suffix = frameworks.title(name), f"-cu{install.build.cuda[0]}" if install.build.cuda else ""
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
                f"{listing(winners)} overwrote files of {listing(losers)}, which {who} was built for.",
                tuple(Evidence("file", file.path) for file in losers.values()),
                Fix(
                    "Frameworks for two major versions of CUDA can't share these files, so give each its own "
                    f"environment. To restore the ones for {who}:",
                    tuple(reinstall(facts, file) for file in losers.values()),
                ),
                name,
            )
