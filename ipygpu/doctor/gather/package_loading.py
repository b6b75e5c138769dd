"""How a lesser library would load in the target, after the framework that it runs on."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipygpu.doctor.gather import extensions, libraries
from ipygpu.doctor.gather.distributions import Distribution
from ipygpu.doctor.gather.extensions import Extensions, framework_of, needed_by, needs_gpu_library
from ipygpu.doctor.gather.package_builds import FOR_GPU
from ipygpu.facts import Build, Install, Unmet
from ipygpu.frameworks.base.library import Library, Surroundings
from ipygpu.nvidia.libraries import stem_of
from ipygpu.system.loader import Loader

_ONLY_ON_LINUX = "its compiled code can be judged only on Linux"


class PackageLoader(NamedTuple):
    around: Surroundings
    distributions: Sequence[Distribution]
    loader: Loader
    loaded: Sequence[str]
    """The shared libraries that the process has loaded."""
    framework: Callable[[str], Install]
    """It waits until the loader has been asked about that framework."""

    def _already_loaded(self, build: Build) -> list[str] | None:
        """The CUDA libraries that the process has once the framework is imported. None if that import fails."""
        mapped = list(filter(stem_of, self.loaded))
        if build.runs_on not in self.around.builds:
            return mapped
        lookups = self.framework(build.runs_on).lookups or ()
        if any(not lookup.ok and lookup.read_at == "imported" for lookup in lookups):
            return None
        early = (lookup for lookup in lookups if lookup.ok and lookup.read_at == "imported" and not lookup.mapped)
        return [*mapped, *(lookup.path for lookup in early if lookup.path and stem_of(lookup.soname))]

    def follow_plan(self, install: Install, library: Library) -> Install:
        build = install.build
        install = replace(install, doubt=library.doubt(build))
        if library.opens_libraries and self.around.system != "Linux" and build.has_cuda is not False:
            return replace(install, doubt=_ONLY_ON_LINUX)
        if (early := self._already_loaded(build)) is None:
            return install
        plan = library.plan(build, self.around) if build.has_cuda else []
        prefix, loaded = self.around.interpreter.prefix, list(dict.fromkeys([*self.loaded, *early]))
        lookups = libraries.resolve(plan, self.loader, loaded, prefix=prefix) if plan else ()
        mapped = set(self.loaded)
        return replace(
            install, lookups=tuple(replace(one, mapped=one.mapped and one.real in mapped) for one in lookups)
        )

    def load_extensions(self, install: Install, distribution: Distribution) -> Install:
        build, files = install.build, distribution.shared_libraries
        linked = list(filter(needs_gpu_library, files))
        if not (linked or (build.has_cuda is None and extensions.any_damaged(files))):
            return replace(install, lookups=(), doubt=self._doubt(build, distribution))
        framework = self.around.builds.get(build.runs_on or "")
        wanted = [soname for path in linked for soname in needed_by(path) if framework_of(soname)]
        if build.runs_on and wanted and framework is None:
            declared = next((unmet for unmet in install.unmet if unmet.name == build.runs_on), None)
            absent = replace(declared or Unmet(build.runs_on, "", None), proof=f"its code is linked to {wanted[0]}")
            return replace(install, unmet=(absent, *(unmet for unmet in install.unmet if unmet is not declared)))
        if (early := self._already_loaded(build)) is None:
            return install
        runtime = [path for path in self.loaded if os.path.basename(path).startswith("libstdc++")]
        loaded = [*runtime, *early, *(extensions.files_of(framework) if framework else ())]
        loading = Extensions(files, self.loader, framework).load(
            loaded, _Requirements(distribution, self.distributions).library
        )
        return replace(
            install, lookups=loading.lookups, mismatch=loading.mismatch, doubt=loading.doubt, left_out=loading.left_out
        )

    def _doubt(self, build: Build, distribution: Distribution) -> str | None:
        """For a package that is linked to no GPU library."""
        if self.around.system != "Linux":
            return _ONLY_ON_LINUX
        if build.has_cuda:
            return "it finds CUDA as it runs, in a way that its files do not show"
        if distribution.files(".cu"):
            return "it compiles its CUDA code when that is first used"
        if distribution.source_folder and not distribution.shared_libraries:
            return f"it is an editable install, and no compiled code was found in {distribution.source_folder}"
        return distribution.damage or (None if build.runs_on else "none of its files is linked to CUDA or a framework")


class _Requirements:
    """The shared libraries of all that a package requires, which its Python code may well preload."""

    def __init__(self, package: Distribution, distributions: Sequence[Distribution]) -> None:
        self._package, self._distributions = package, distributions
        self._by_name: dict[str, str] | None = None

    def library(self, soname: str) -> str | None:
        if self._by_name is None:
            files = (path for found in self._required() for path in found.shared_libraries)
            self._by_name = {os.path.basename(path): path for path in files if needed_by(path) or stem_of(path)}
        path = self._by_name.get(soname)
        return path if path and not extensions.any_damaged([path]) else None

    def _required(self) -> list[Distribution]:
        installed = {found.name: found for found in reversed(self._distributions)}
        queue = [self._package]
        for current in queue:
            # Extras are how a package names its CUDA wheels, and nothing records which extras were installed.
            names = current.required_names() | set(filter(FOR_GPU.search, current.required_names(with_extras=True)))
            queue += [installed[name] for name in sorted(names) if name in installed and installed[name] not in queue]
        return queue[1:]
