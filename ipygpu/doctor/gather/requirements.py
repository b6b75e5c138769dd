"""Compares what a package requires with what is installed, and looks in its files for proof of harm."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ipygpu import frameworks
from ipygpu.doctor.gather.distributions import Distribution, is_for_extra
from ipygpu.facts import Build, Interpreter, Unmet
from ipygpu.frameworks.base.requirements import applying, is_plainly_met, name_in, normalised
from ipygpu.nvidia.libraries import version_of
from ipygpu.system import elf
from ipygpu.system.files import read_text
from ipygpu.system.linkage import DamagedError

_LEFT_TO_THE_LOADER = ("nvidia-", "cuda-toolkit")
"""A toolkit elsewhere serves as well as these, and the loader says whether one does."""
_OLD_GENERATED_CODE = "_descriptor.FileDescriptor("
_GENERATED_FOR = re.compile(r"ValidateProtobufRuntimeVersion\(\s*[\w.]+,\s*(\d+),\s*(\d+),\s*(\d+)")


def unmet(build: Build, interpreter: Interpreter, distributions: Sequence[Distribution]) -> tuple[Unmet, ...]:
    paths = [package.metadata for package in build.packages[:1]]
    return tuple(
        Unmet(name, specifier, version, _proof(build, owner, name, version))
        for owner in distributions
        if owner.metadata in paths
        for name, specifier, version in _compare(owner, interpreter, distributions)
    )


def _compare(
    owner: Distribution, interpreter: Interpreter, distributions: Sequence[Distribution]
) -> Iterator[tuple[str, str, str | None]]:
    by_name: dict[str, list[Distribution]] = {}
    for distribution in distributions:
        by_name.setdefault(distribution.name, []).append(distribution)
    lines = [line for line in owner.requires if not is_for_extra(line) and not line.startswith(_LEFT_TO_THE_LOADER)]
    installed = {name: found[0].version for name, found in by_name.items()}
    lines = [line for line in lines if not is_plainly_met(line, installed.get(normalised(name_in(line))))]
    for requirement in applying(lines, interpreter.version, platform.system(), platform.machine()) if lines else ():
        name = normalised(requirement.name)
        # A failed upgrade can leave two records in one folder, and then either may be the true one.
        versions = [found.version for found in by_name.get(name, ()) if found.site == by_name[name][0].site]
        if versions:
            with suppress(ValueError):  # a version that can't be read proves nothing
                if all(versions) and not any(requirement.specifier.contains(v, prereleases=True) for v in versions):
                    yield name, str(requirement.specifier), versions[0]
        elif not _is_importable(name.replace("-", "_"), interpreter):
            yield name, str(requirement.specifier), None


def _is_importable(module: str, interpreter: Interpreter) -> bool:
    """Another distribution may provide it, as tensorflow-cpu does for tensorflow."""
    places = (os.path.join(folder, name) for folder in interpreter.path for name in (module, f"{module}.py"))
    return module in interpreter.modules or any(map(os.path.exists, places))


def _proof(build: Build, owner: Distribution, name: str, version: str | None) -> str | None:
    if version is None:
        return _imported_at_the_start(build, name.replace("-", "_"))
    if refusal := frameworks.checker_of(build.name).refusal(build, name, version):
        return refusal
    if name == "numpy" and version_of(version) >= (2,):
        return _compiled_for_numpy_1(owner)
    return _generated_for_another_protobuf(owner, version) if name == "protobuf" else None


def _imported_at_the_start(build: Build, module: str) -> str | None:
    start = os.path.join(build.location, "__init__.py")
    is_imported = re.search(rf"^(import|from) {re.escape(module)}\b", read_text(start), re.MULTILINE)
    return f"{start} imports it" if is_imported else None


def _compiled_for_numpy_1(owner: Distribution) -> str | None:
    """NumPy's header puts the name of its core module into each user, and NumPy 2 renamed that module."""
    files = owner.shared_libraries
    for path in sorted(files, key=files.__getitem__):
        with suppress(OSError, DamagedError):
            if elf.has_constant(path, b"numpy.core._multiarray_umath") and not elf.has_constant(path, b"numpy._core"):
                return f"{os.path.basename(path)} was compiled for NumPy 1, and NumPy 2 refuses such a module"
    return None


def _generated_for_another_protobuf(owner: Distribution, version: str) -> str | None:
    """One compiler wrote all of a package's `_pb2.py` files, so the first speaks for the rest."""
    for path in list(owner.files("_pb2.py"))[:1]:
        code, file, installed = read_text(path), os.path.basename(path), version_of(version)
        if (match := _GENERATED_FOR.search(code)) and tuple(map(int, match.groups())) > installed:
            return f"{file} refuses any protobuf before {'.'.join(match.groups())}"
        if _OLD_GENERATED_CODE in code and installed >= (4,):
            return f"{file} was generated for protobuf 3, in a form that later versions refuse"
    return None
