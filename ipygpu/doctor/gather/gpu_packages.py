"""Finds the Python libraries that use the GPU, apart from the frameworks, and learns how each would load."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.doctor.gather import extensions, libraries, packages, requirements
from ipygpu.doctor.gather.distributions import Distribution
from ipygpu.doctor.gather.extensions import Extensions, framework_of, needed_by, needs_gpu_library
from ipygpu.facts import Build, Install, Unmet
from ipygpu.frameworks.base.library import Library, Surroundings
from ipygpu.frameworks.base.requirements import normalised
from ipygpu.nvidia.libraries import cuda_of, stem_of
from ipygpu.system.loader import Loader

_FOR_GPU = re.compile(r"cuda|gpu|nvidia|(^|[-+])cu\d\d")
_FILES_TO_SAMPLE = 3
"""GPU code is large, so of a package that gives no other sign only this many of the largest files are opened."""
_SMALLEST_WITH_CUDA_INSIDE = 500_000  # bytes, since such a file holds the CUDA runtime too
_ONLY_ON_LINUX = "its compiled code can be judged only on Linux"


class Found(NamedTuple):
    libraries: dict[str, Install]
    asked: tuple[str, ...]
    near_names: dict[str, str]


class Search(NamedTuple):
    around: Surroundings
    distributions: Sequence[Distribution]
    loader: Loader
    loaded: Sequence[str]
    """The shared libraries that the process has loaded."""
    framework: Callable[[str], Install]
    """It waits until the loader has been asked about that framework."""

    def run(self, names: Sequence[str], only: str | None = None) -> Found:
        """`names` are the packages that the user asked about. `only` keeps the rest to those of one framework."""
        described = dict(self._described())
        others = self._others(described)
        asked = {name: self._key_for(name, described, others) for name in names}
        keys = tuple(dict.fromkeys(key or name for name, key in asked.items()))
        found: dict[str, Install] = {}
        for name in (*described, *others):
            try:
                install = self._judge(name, described.get(name), others.get(name), name in keys, only)
            except Exception as error:  # noqa: BLE001 - one odd package must not cost the user the others
                build = described.get(name) or Build(name, others[name].version or None, others[name].metadata)
                doubt = f"its files could not be read ({type(error).__name__}: {error})"
                install = Install(replace(build, is_optional=True), doubt=doubt)
            if install:
                found[name] = install
        near = {name: close for name, key in asked.items() if not key and (close := self._near_name(name))}
        return Found(dict(sorted(found.items())), keys, near)

    def _judge(
        self, name: str, build: Build | None, distribution: Distribution | None, is_asked: bool, only: str | None
    ) -> Install | None:
        """A library that has a description comes with its `build`, and any other with its `distribution`."""
        if distribution:
            build = self._read(distribution, is_asked=is_asked)
        elif build and build.is_genuine:
            build = frameworks.described()[name].describe(build, self.around)
        if build is None or not (is_asked or only in (None, build.runs_on)):
            return None
        paths = [package.metadata for package in build.packages[:1]]
        record = distribution or next((found for found in self.distributions if found.metadata in paths), None)
        unmet = requirements.unmet(build, self.around.interpreter, self.distributions)
        install = Install(build, exact=self.loader.exact, unmet=unmet, damage=record.damage if record else None)
        if distribution:
            return self._load_extensions(install, distribution)
        return self._follow_plan(install, frameworks.described()[name])

    def _described(self) -> Iterator[tuple[str, Build]]:
        for name, library in frameworks.described().items():
            if location := self.around.interpreter.modules.get(library.module):
                own = [
                    packages.as_package(found) for found in self.distributions if library.is_installed_by(found.name)
                ]
                if os.path.isfile(os.path.join(location, "__init__.py")):
                    yield name, library.read_build(location, own, self.around.system)
                elif own and os.path.isfile(location):  # a file of the user's, such as xgboost.py
                    yield name, Build(name, None, location, is_genuine=False, modules=(library.module,))

    def _others(self, described: dict[str, Build]) -> dict[str, Distribution]:
        """The first distribution of each name, less those that are part of a framework or of a described library."""
        claimed = {package.name for build in self.around.builds.values() for package in build.packages}
        parts = [checker.own_parts for checker in frameworks.checkers().values() if checker.own_parts]
        parts += [frameworks.described()[name].distributions for name in described]
        is_part = re.compile("|".join([*parts, *frameworks.checkers()])).fullmatch
        found: dict[str, Distribution] = {}
        for distribution in self.distributions:
            if distribution.name not in (*claimed, *described) and not is_part(distribution.name):
                found.setdefault(distribution.name, distribution)
        return found

    def _key_for(self, asked: str, described: dict[str, Build], others: dict[str, Distribution]) -> str | None:
        """People name a package as they install it, or as they import it."""
        name = normalised(asked)
        for key, build in (self.around.builds | described).items():
            library = frameworks.described().get(key)
            spellings = (key, frameworks.title(key), *build.modules, *(package.name for package in build.packages))
            if name in map(normalised, spellings) or (library and library.is_called(name)):
                return key
        if name in others:
            return name
        return next((key for key, found in others.items() if name in map(normalised, found.modules)), None)

    def _near_name(self, asked: str) -> str | None:
        from difflib import get_close_matches

        names = [*(found.name for found in self.distributions), *self.around.interpreter.modules]
        return next(iter(get_close_matches(normalised(asked), names, 1, 0.8)), None)

    def _read(self, distribution: Distribution, *, is_asked: bool) -> Build | None:
        """None for a package that has nothing to do with the GPU."""
        if distribution.name.startswith("nvidia-") and not is_asked:
            return None
        if not (is_asked or distribution.is_compiled or self._may_hold_gpu_code(distribution)):
            return None
        required = distribution.required_names()
        runs_on = next((name for name in frameworks.checkers() if name in required), None)
        is_declared = bool(runs_on or any(map(_FOR_GPU.search, (distribution.name, *required))))
        if not (is_asked or runs_on or distribution.is_compiled):
            return None
        files = distribution.shared_libraries
        largest = sorted(files, key=files.__getitem__, reverse=True)
        named = [path for path in largest if _FOR_GPU.search(os.path.basename(path))]
        sample = largest if is_asked or is_declared else [*largest[:_FILES_TO_SAMPLE], *named[:_FILES_TO_SAMPLE]]
        large = (path for path in largest[:_FILES_TO_SAMPLE] if files[path] > _SMALLEST_WITH_CUDA_INSIDE)
        has_kernels = any(map(extensions.has_gpu_code, large))
        is_found = has_kernels or any(map(needs_gpu_library, sample))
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
            has_cuda=_has_cuda(distribution, linked, has_kernels),
            cuda=min(filter(None, (cuda_of(needed_by(path)) for path in linked)), default=None),
            packages=(packages.as_package(distribution),) if distribution.version else (),
            runs_on=next(filter(None, map(framework_of, sonames)), runs_on),
            is_optional=not is_declared and 2 * sum(map(files.__getitem__, linked)) < sum(files.values()),
            modules=modules,
        )

    def _may_hold_gpu_code(self, distribution: Distribution) -> bool:
        """For a package that is not known to be compiled. A plain wheel can only hold sources to compile."""
        checkers = frameworks.checkers()
        if distribution.tags:
            return distribution.mentions([name for name in self.around.builds if checkers[name].compiles_extensions])
        return distribution.mentions(list(checkers))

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

    def _follow_plan(self, install: Install, library: Library) -> Install:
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

    def _load_extensions(self, install: Install, distribution: Distribution) -> Install:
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
        loading = Extensions(files, self.loader, framework).load(loaded, _Requirements(distribution, self).library)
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

    def __init__(self, package: Distribution, search: Search) -> None:
        self._package, self._search = package, search
        self._by_name: dict[str, str] | None = None

    def library(self, soname: str) -> str | None:
        if self._by_name is None:
            files = (path for found in self._required() for path in found.shared_libraries)
            self._by_name = {os.path.basename(path): path for path in files if needed_by(path) or stem_of(path)}
        path = self._by_name.get(soname)
        return path if path and not extensions.any_damaged([path]) else None

    def _required(self) -> list[Distribution]:
        installed = {found.name: found for found in reversed(self._search.distributions)}
        queue = [self._package]
        for current in queue:
            # Extras are how a package names its CUDA wheels, and nothing records which extras were installed.
            names = current.required_names() | set(filter(_FOR_GPU.search, current.required_names(with_extras=True)))
            queue += [installed[name] for name in sorted(names) if name in installed and installed[name] not in queue]
        return queue[1:]


def _has_cuda(distribution: Distribution, linked: Sequence[str], has_kernels: bool) -> bool | None:
    """Without CUDA of its own a package may still leave the GPU to its framework, so only its label can say no."""
    if has_kernels or extensions.uses_cuda(linked):
        return True
    return False if linked and distribution.version.endswith("+cpu") else None


def _has_python_code(distribution: Distribution) -> bool:
    is_module = (re.search(r"\.(cpython|abi3)", path) for path in distribution.shared_libraries)
    return any(is_module) or any(distribution.files(".py").values()) or bool(distribution.damage)


def _main_module(name: str, modules: Sequence[str]) -> str:
    return next((module for module in modules if normalised(module) == name), None) or min(modules, key=len)
