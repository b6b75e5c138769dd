"""Finds the Python libraries that use the GPU, apart from the frameworks, and those that the user named."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.doctor.gather import package_builds, packages, requirements
from ipygpu.doctor.gather.distributions import Distribution
from ipygpu.doctor.gather.package_loading import PackageLoader
from ipygpu.facts import Build, Install
from ipygpu.frameworks.base.requirements import normalised


class Found(NamedTuple):
    libraries: dict[str, Install]
    asked: tuple[str, ...]
    near_names: dict[str, str]


class Search:
    def __init__(self, loading: PackageLoader) -> None:
        self.loading = loading
        self.around, self.distributions = loading.around, loading.distributions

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
            build = package_builds.read(distribution, self.around.builds, is_asked=is_asked)
        elif build and build.is_genuine:
            build = frameworks.described()[name].describe(build, self.around)
        if build is None or not (is_asked or only in (None, build.runs_on)):
            return None
        paths = [package.metadata for package in build.packages[:1]]
        record = distribution or next((found for found in self.distributions if found.metadata in paths), None)
        unmet = requirements.unmet(build, self.around.interpreter, self.distributions)
        install = Install(build, exact=self.loading.loader.exact, unmet=unmet, damage=record.damage if record else None)
        if distribution:
            return self.loading.load_extensions(install, distribution)
        return self.loading.follow_plan(install, frameworks.described()[name])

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
