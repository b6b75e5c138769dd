"""Works out why each library won't load, and groups the libraries that have one cause."""

from __future__ import annotations

import ntpath
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ipygpu.doctor.rules import dlls, system_libraries
from ipygpu.facts import Facts, Lookup
from ipygpu.facts.tasks import Task
from ipygpu.nvidia.libraries import is_driver, stem_of, without_version
from ipygpu.system.loader import library_path_variable

# The sets of variables under which a library may load, in the order that makes the best explanation.
_LOADS_UNDER = {
    "now": "path-set-too-late",
    "activated": "env-not-activated",
    "misspelt": "variable-misspelt",
    "mended": "path-entry-invalid",
    "shell": "path-not-inherited",
    "server": "path-not-inherited",
    "added": "library-unreachable",
}
_SEARCHES = (Task.OTHER_COPIES, Task.OTHER_VARIABLES, Task.OWNED_FILES)
"""Only when all of these have answered is a library known to be absent."""


@dataclass(frozen=True)
class Failure:
    framework: str | None
    """None for the driver, which all of them need."""
    lookup: Lookup
    code: str
    replacement: str | None = None
    """A file that would load."""
    dependant: Lookup | None = None
    """What failed on a symbol, where `lookup` is the wrong copy that caused it."""

    @property
    def failed(self) -> Lookup:
        return self.dependant or self.lookup


def own_copy(facts: Facts, soname: str) -> str | None:
    return next((copy.path for copy in facts.copies if copy.own and ntpath.basename(copy.path) == soname), None)


class Group(NamedTuple):
    code: str
    framework: str | None
    source: dlls.Source | None = None
    """For a DLL that is not to be had in the same way as the CUDA libraries."""


def grouped_failures(facts: Facts) -> dict[Group, list[Failure]]:
    """What fails for the same reason as the driver goes with the driver."""
    groups = {Group(failure.code, None): [failure] for failure in _failures(facts, None, facts.driver_lookups)}
    for name, install in facts.every_install.items():
        failures = list(_failures(facts, name, install.lookups or ()))
        for failure in _root_cause(failures) if name in facts.libraries else failures:
            shares_the_cause = Group(failure.code, None) in groups and failure.replacement
            source = None if failure.replacement else dlls.source_of(failure.lookup)
            groups.setdefault(Group(failure.code, None if shares_the_cause else name, source), []).append(failure)
    return groups


def _root_cause(failures: list[Failure]) -> list[Failure]:
    """A library that lacks its own CUDA must not be offered another's cuRAND or cuDNN, which are named alike."""
    absent = [failure for failure in failures if failure.code in ("library-wrong-version", "library-missing")]
    if not any(failure.lookup.role == "required" for failure in absent):
        return failures
    is_another_cuda = any(failure.code == "library-wrong-version" for failure in absent)
    code = "library-wrong-version" if is_another_cuda else "library-missing"
    return [replace(failure, code=code) for failure in absent]


def _failures(facts: Facts, framework: str | None, lookups: tuple[Lookup, ...]) -> Iterator[Failure]:
    for lookup in lookups:
        if system_libraries.is_culprit(lookup):
            continue
        if lookup.error and lookup.error.startswith(("undefined symbol", "version `")):  # glibc's words
            yield from _explain_symbol(facts, framework, lookup, lookups)
        elif lookup.error:
            own = None if facts.owns(lookup) else own_copy(facts, lookup.soname) or lookup.hides
            yield Failure(framework, lookup, "library-shadowed" if own else "library-damaged", own)
        elif not lookup.ok and (failure := _explain_absence(facts, framework, lookup)):
            yield failure


def _explain_symbol(facts: Facts, framework: str | None, failed: Lookup, lookups: tuple[Lookup, ...]) -> list[Failure]:
    involved = [lookup for lookup in lookups if lookup.soname in (failed.soname, *failed.needs) and lookup.path]
    shadowed = [
        Failure(framework, lookup, "library-shadowed", own, failed)
        for lookup in involved
        if not facts.owns(lookup) and (own := own_copy(facts, lookup.soname))
    ]
    if not shadowed and all(lookup.ok for lookup in lookups if lookup.soname in failed.needs):
        return [Failure(framework, failed, "library-mismatch")]
    return shadowed


def _explain_absence(facts: Facts, framework: str | None, lookup: Lookup) -> Failure | None:
    soname = lookup.soname
    for variables, code in _LOADS_UNDER.items():
        if path := _found_under(facts, variables, framework, soname):
            return Failure(framework, lookup, code, path)
    if any(ntpath.basename(file.path) == soname and file.size_on_disk is None for file in facts.owned_files):
        return Failure(framework, lookup, "library-damaged")
    if copy := next((copy for copy in facts.copies if ntpath.basename(copy.path) == soname), None):
        return Failure(framework, lookup, "library-unreachable", copy.path)
    if is_driver(soname) or facts.awaits(*_SEARCHES):
        return None  # the driver's rules know better why a driver is absent
    if facts.lacks(*_SEARCHES):
        return Failure(framework, lookup, "unknown")
    if dlls.cupti_to_copy(facts, lookup):
        return Failure(framework, lookup, "library-misnamed")
    code = "library-wrong-version" if other_versions(facts, lookup) else "library-missing"
    return Failure(framework, lookup, code)


def _found_under(facts: Facts, variables: str, framework: str | None, soname: str) -> str | None:
    elsewhere = facts.elsewhere.get(variables)
    return elsewhere.found.get(framework or "driver", {}).get(soname) if elsewhere else None


def loads_under(facts: Facts, variables: str, failure: Failure) -> bool:
    return _found_under(facts, variables, failure.framework, failure.lookup.soname) is not None


def other_versions(facts: Facts, lookup: Lookup) -> list[str]:
    """Some other major of most libraries is on many machines. It is the cause only where it was put in place."""
    on_path = facts.started.get(library_path_variable(facts.host.system), "").split(os.pathsep)
    on_path = [os.path.normcase(folder) for folder in on_path if folder]
    return [
        copy.path
        for copy in facts.copies
        if without_version(copy.path) == without_version(lookup.soname)
        and (copy.own or os.path.normcase(os.path.dirname(copy.path)) in on_path or stem_of(lookup.soname) == "cudnn")
    ]
