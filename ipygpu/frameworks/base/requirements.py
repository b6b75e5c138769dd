"""What an installed package asks of other packages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import eq, ge, gt, le, lt, ne
from typing import TYPE_CHECKING

from ipygpu.facts import Build, Facts, Package

if TYPE_CHECKING:
    from packaging.requirements import Requirement


_NUMBERS = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})*")
_BOUND = re.compile(rf"([<>=!]=|[<>]) *({_NUMBERS.pattern})")
_COMPARE = {"<": lt, "<=": le, "==": eq, "!=": ne, ">=": ge, ">": gt}


def name_in(requirement: str) -> str:
    """The `jax` of `jax[cuda12]==0.10.2`."""
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def normalised(name: str) -> str:
    """The one spelling of a distribution's name."""
    return re.sub(r"[-_.]+", "-", name).lower()


def public(version: str | None) -> str:
    """The `2.14.1` of `2.14.1+cpu`."""
    return (version or "").partition("+")[0]


def requirements_of(facts: Facts, package: Package) -> Iterator[Requirement]:
    """Those that apply to the target without any extra."""
    return applying(package.requires, facts.interpreter.version, facts.host.system, facts.host.machine)


def applying(lines: Iterable[str], python: str, system: str, machine: str) -> Iterator[Requirement]:
    """The requirements that apply to this version of Python on this machine, without any extra."""
    from packaging.requirements import InvalidRequirement, Requirement

    target = {
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python,
        "platform_system": system,
        "platform_machine": machine,
        "sys_platform": {"Windows": "win32"}.get(system, system.lower()),
        "extra": "",
    }
    for line in lines:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate(target):
                yield requirement


def own_requirement(build: Build, wheel: str) -> str | None:
    """The build's requirement for one of NVIDIA's wheels, which may belong to an extra."""
    for line in (line for package in build.packages for line in package.requires):
        if re.match(rf"{wheel}(-cu\d+)?(?![\w-])", line):
            return re.sub(r"[ ()]", "", line.partition(";")[0])
    return None


def admits(requirement: str, version: str) -> bool:
    from packaging.requirements import Requirement

    return Requirement(requirement).specifier.contains(version, prereleases=True)


def is_plainly_met(requirement: str, version: str | None) -> bool:
    """True only where plain numbers show it. Most do, which saves importing `packaging`, the judge of the rest."""
    rest = requirement.partition(";")[0][len(name_in(requirement)) :].strip("() ")
    bounds = [_BOUND.fullmatch(bound.strip()) for bound in rest.split(",") if rest]
    if version is None or (bounds and not _NUMBERS.fullmatch(version)):
        return False
    return all(bound and _COMPARE[bound[1]](_numbers(version), _numbers(bound[2])) for bound in bounds)


def _numbers(version: str) -> tuple[int, ...]:
    """1.2 and 1.2.0 are the same version."""
    return tuple(map(int, re.sub(r"(\.0+)+$", "", version).split(".")))
