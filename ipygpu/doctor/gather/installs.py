"""Each framework as the target would load it, and as it would under the other sets of variables."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ipygpu import frameworks
from ipygpu.doctor.gather import libraries, xla
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.facts import Build, Elsewhere, Install, Interpreter, Lookup, Request, Variables, XlaTools
from ipygpu.frameworks.base.variables import with_loader_variables
from ipygpu.frameworks.base.xla import XlaChecker
from ipygpu.nvidia import cudnn
from ipygpu.nvidia.libcuda import LIBCUDA, WINDOWS_LIBCUDA
from ipygpu.nvidia.libraries import stem_of
from ipygpu.system.children import Children
from ipygpu.system.files import in_real_folder
from ipygpu.system.loader import Loader, library_path_variable, loader_for, split_library_path

_DRIVER = {"Linux": LIBCUDA, "Windows": WINDOWS_LIBCUDA}


@dataclass(frozen=True)
class Resolver:
    subject: Subject
    interpreter: Interpreter
    system: str
    children: Children

    def driver(self) -> tuple[Lookup, ...]:
        return self._resolve(None, self.subject.env, self.subject.loaded)

    def install(self, install: Install) -> Install:
        is_imported = install.progress.reached("imported")
        lookups = self._resolve(install.build, self.subject.env, self.subject.loaded, is_imported=is_imported)
        front = next((lookup.path for lookup in lookups if cudnn.is_front(lookup.soname)), None)
        times = {}
        # Only Linux's loader remembers that a folder was not there.
        unloaded = [lookup for lookup in lookups if lookup.path and not lookup.mapped and self.system != "Windows"]
        for folder in {lookup.folder for lookup in unloaded}:
            with suppress(OSError):
                times[folder] = os.stat(folder).st_ctime
        return replace(
            install,
            lookups=lookups,
            exact=self.loader(self.subject.env).exact,
            cudnn=cudnn.version(front) if front else None,
            folder_times=times,
        )

    def tools(self, build: Build, env: Mapping[str, str]) -> XlaTools | None:
        checker = frameworks.checkers()[build.name]
        if not isinstance(checker, XlaChecker):
            return None
        search = checker.xla_search(build, self.interpreter, dict(env))
        return xla.find_tools(search, env, self.subject.target.cwd, self.children)

    def _under(self, variables: Variables) -> dict[str, str]:
        env = with_loader_variables(self.subject.env, variables)
        if (name := library_path_variable()) in variables:
            env[name] = variables[name]
        return env

    def found_under(self, variables: Variables, lesser: Mapping[str, Install]) -> dict[str, dict[str, str]]:
        """For each lesser library, the files that it lacks in the target and would find under `variables`."""
        env, found = self._under(variables), {}
        for name, library in lesser.items():
            absent = [lookup.soname for lookup in library.lookups or () if lookup.path is None]
            if absent and env != self.subject.env:
                there = self.loader(env).open(absent, None, []).found
                found[name] = {soname: in_real_folder(there[soname]) for soname in absent if soname in there}
        return found

    def elsewhere(self, variables: Variables, driver: tuple[Lookup, ...], installs: Mapping[str, Install]) -> Elsewhere:
        """Asks again, under `variables`, only for what fails in the target."""
        env = self._under(variables)
        here: list[tuple[str, Build | None, tuple[Lookup, ...]]] = [("driver", None, driver)]
        here += [(name, install.build, install.lookups or ()) for name, install in installs.items()]
        found = {}
        for name, build, lookups in here:
            failing = {lookup.soname for lookup in lookups if not lookup.ok}
            if failing and env != self.subject.env and not self._cannot_help(env, lookups):
                answers = self._resolve(build, env, (), watched=failing)
                found[name] = {lookup.soname: lookup.path for lookup in answers if lookup.path and lookup.ok}
        tools = {
            name: there
            for name, install in installs.items()
            if install.tools and not install.tools.complete and (there := self.tools(install.build, variables))
        }
        return Elsewhere(found, tools)

    def _cannot_help(self, env: Mapping[str, str], lookups: tuple[Lookup, ...]) -> bool:
        """A library that the framework itself asks for, and does not find, can only turn up in a further folder."""
        here, there = (split_library_path(one.get("LD_LIBRARY_PATH", "")) for one in (self.subject.env, env))
        adds_nothing = set(there) <= set(here) and env.get("LD_PRELOAD") == self.subject.env.get("LD_PRELOAD")
        failing = (lookup for lookup in lookups if not lookup.ok)
        others = [
            one for one in failing if one.path or one.needed_by or one.substitute or stem_of(one.soname) == "cudnn"
        ]
        return self.system == "Linux" and adds_nothing and not others

    def loader(self, env: Mapping[str, str]) -> Loader:
        python = self.interpreter.executable
        if self.system == "Windows" and self.interpreter.prefix != self.interpreter.base_prefix:
            python = os.path.join(self.interpreter.base_prefix, "python.exe")
        return loader_for(python, env, self.subject.target.cwd, self.children, self.subject.dll_folders)

    def _resolve(
        self,
        build: Build | None,
        env: Mapping[str, str],
        loaded: tuple[str, ...],
        *,
        is_imported: bool = False,
        watched: Collection[str] = (),
    ) -> tuple[Lookup, ...]:
        if build:
            plan = frameworks.checkers()[build.name].load_plan(build, self.interpreter, self.system)
        else:
            plan = [Request((_DRIVER[self.system],))] if self.system in _DRIVER else []
        prefix = self.interpreter.prefix
        return libraries.resolve(
            plan, self.loader(env), loaded, prefix=prefix, is_imported=is_imported, watched=watched
        )
