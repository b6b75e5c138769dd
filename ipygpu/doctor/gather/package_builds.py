"""Decides from its files whether a package that has no description uses the GPU, and through which framework."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from ipygpu import frameworks
from ipygpu.doctor.gather import extensions, packages
from ipygpu.doctor.gather.distributions import Distribution
from ipygpu.doctor.gather.extensions import framework_of, needed_by, needs_gpu_library
from ipygpu.facts import Build
from ipygpu.frameworks.base.library import has_kernels
from ipygpu.frameworks.base.requirements import normalised
from ipygpu.nvidia.libraries import cuda_of

FOR_GPU = re.compile(r"cuda|gpu|nvidia|(^|[-+])cu\d\d")
_FILES_TO_SAMPLE = 3
"""GPU code is large, so of a package that gives no other sign only this many of the largest files are opened."""
_SMALLEST_WITH_CUDA_INSIDE = 500_000  # bytes, since such a file holds the CUDA runtime too


def read(distribution: Distribution, installed: Collection[str], *, is_asked: bool) -> Build | None:
    """None for a package that has nothing to do with the GPU. `installed` names the frameworks that are there."""
    if distribution.name.startswith("nvidia-") and not is_asked:
        return None
    if not (is_asked or distribution.is_compiled or _may_hold_gpu_code(distribution, installed)):
        return None
    required = distribution.required_names()
    runs_on = next((name for name in frameworks.checkers() if name in required), None)
    is_declared = bool(runs_on or any(map(FOR_GPU.search, (distribution.name, *required))))
    if not (is_asked or runs_on or distribution.is_compiled):
        return None
    files = distribution.shared_libraries
    largest = sorted(files, key=files.__getitem__, reverse=True)
    named = [path for path in largest if FOR_GPU.search(os.path.basename(path))]
    sample = largest if is_asked or is_declared else [*largest[:_FILES_TO_SAMPLE], *named[:_FILES_TO_SAMPLE]]
    large = (path for path in largest[:_FILES_TO_SAMPLE] if files[path] > _SMALLEST_WITH_CUDA_INSIDE)
    holds_kernels = any(map(has_kernels, large))
    is_found = holds_kernels or any(map(needs_gpu_library, sample))
    if runs_on and not is_found:
        is_found = bool(distribution.files(".cu") or distribution.files(".pyd") or distribution.damage)
    # A wheel of plain libraries is loaded by the package that requires it, which may prepare the way.
    if not (is_asked or (is_found and _has_python_code(distribution))):
        return None

    linked = list(filter(needs_gpu_library, largest))
    sonames = [soname for path in linked for soname in needed_by(path)]
    modules = distribution.modules
    return Build(
        distribution.name,
        distribution.version or None,
        os.path.join(distribution.site, _main_module(distribution.name, modules)),
        has_cuda=_has_cuda(distribution, linked, holds_kernels),
        cuda=min(filter(None, (cuda_of(needed_by(path)) for path in linked)), default=None),
        packages=(packages.as_package(distribution),) if distribution.version else (),
        runs_on=next(filter(None, map(framework_of, sonames)), runs_on),
        is_optional=not is_declared and 2 * sum(map(files.__getitem__, linked)) < sum(files.values()),
        modules=modules,
    )


def _may_hold_gpu_code(distribution: Distribution, installed: Collection[str]) -> bool:
    """For a package that is not known to be compiled. A plain wheel can only hold sources to compile."""
    checkers = frameworks.checkers()
    if distribution.tags:
        return distribution.mentions([name for name in installed if checkers[name].compiles_extensions])
    return distribution.mentions(list(checkers))


def _has_cuda(distribution: Distribution, linked: Sequence[str], holds_kernels: bool) -> bool | None:
    """Without CUDA of its own a package may still leave the GPU to its framework, so only its label can say no."""
    if holds_kernels or extensions.uses_cuda(linked):
        return True
    return False if linked and distribution.version.endswith("+cpu") else None


def _has_python_code(distribution: Distribution) -> bool:
    is_module = (re.search(r"\.(cpython|abi3)", path) for path in distribution.shared_libraries)
    return any(is_module) or any(distribution.files(".py").values()) or bool(distribution.damage)


def _main_module(name: str, modules: Sequence[str]) -> str:
    return next((module for module in modules if normalised(module) == name), None) or min(modules, key=len)
