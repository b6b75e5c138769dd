"""The installed packages that bear on the GPU, and the CUDA libraries that they say they own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ipygpu import frameworks
from ipygpu.doctor.gather.distributions import Distribution
from ipygpu.facts import Interpreter, OwnedFile, Package
from ipygpu.nvidia.libraries import LIBRARIES, stem_of
from ipygpu.system.files import list_folder, read_text

_OF_INTEREST = re.compile(
    "|".join(
        [
            r"nvidia-.*|tensorboard(-plugin-profile)?|xprof|protobuf|setuptools|jupyter-server(-proxy)?",
            *map(re.escape, frameworks.checkers()),
            *(checker.distributions for checker in frameworks.checkers().values() if checker.distributions),
        ]
    )
)
_WITHOUT_REQUIREMENTS = ("nvidia-", "protobuf", "setuptools", "jupyter-")
_REQUIREMENTS_OF_INTEREST = ("nvidia", "cuda-", "protobuf", "numpy", "tensorboard")
_FOR_ONE_CUDA = re.compile(r"(nvidia-.*)-cu\d+")
_CONDA_OWNERS = {"cudatoolkit", *(library.conda for library in LIBRARIES.values())}


def installed(distributions: Sequence[Distribution]) -> tuple[Package, ...]:
    """In `sys.path` order, so the first of a name is the one that counts."""
    packages = [as_package(found) for found in distributions if found.version and _OF_INTEREST.fullmatch(found.name)]
    wheels = {package.name: match[1] for package in packages if (match := _FOR_ONE_CUDA.fullmatch(package.name))}
    twins = [name for name, wheel in wheels.items() if list(wheels.values()).count(wheel) > 1]
    # Finding who requires a package means reading every package's metadata, so it is done only for these.
    dependants = _dependants(distributions, twins) if twins else {}
    return tuple(replace(package, required_by=tuple(dependants.get(package.name, ()))) for package in packages)


def as_package(distribution: Distribution) -> Package:
    name, metadata = distribution.name, distribution.metadata
    lines = () if name.startswith(_WITHOUT_REQUIREMENTS) else distribution.requires
    requires = tuple(line for line in lines if line.startswith(_REQUIREMENTS_OF_INTEREST))
    return Package(name, distribution.version, metadata, read_text(metadata, "INSTALLER").strip(), requires)


def _dependants(distributions: Sequence[Distribution], names: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for distribution in distributions:
        for wheel in set(names) & distribution.required_names(with_extras=True):
            found.setdefault(wheel, []).append(f"{distribution.name} {distribution.version}")
    return found


def owned_files(interpreter: Interpreter, packages: Sequence[Package]) -> tuple[OwnedFile, ...]:
    return (*_in_wheels(packages), *_in_conda(os.path.realpath(interpreter.prefix)))


def _size(path: str) -> int | None:
    try:
        return os.path.getsize(path)
    except OSError:
        return None


def _in_wheels(packages: Sequence[Package]) -> Iterator[OwnedFile]:
    for package in packages:
        site = os.path.realpath(os.path.dirname(package.metadata))
        record = read_text(package.metadata, "RECORD") if package.name.startswith("nvidia-") else ""
        for file, size in re.findall(r"^([^,\n]+\.(?:so[\d.]*|dll)),[^,\n]*,(\d+)", record, re.MULTILINE):
            if stem_of(file):
                path = os.path.normpath(os.path.join(site, file))
                yield OwnedFile(path, package.name, package.version, package.installer, int(size), _size(path))


def _in_conda(prefix: str) -> Iterator[OwnedFile]:
    for entry in list_folder(prefix, "conda-meta"):
        name, *rest = entry.rsplit("-", 2)
        if name.removeprefix("lib") == "cudnn" or name in _CONDA_OWNERS:
            with suppress(ValueError, KeyError, TypeError):
                for file in json.loads(read_text(prefix, "conda-meta", entry))["files"]:
                    if stem_of(file) and "/stubs/" not in file:
                        path = os.path.normpath(os.path.join(prefix, file))
                        yield OwnedFile(path, name, rest[0], "conda", None, _size(path))
