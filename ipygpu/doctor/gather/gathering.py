"""Runs every gatherer at once. One that fails or is too slow becomes an unknown, and the rest go on."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from ipygpu.doctor import DEFAULT_TIMEOUT
from ipygpu.doctor.frameworks import FRAMEWORKS
from ipygpu.doctor.gather import (
    copies,
    driver,
    host,
    interpreters,
    kernelspecs,
    packages,
    shell,
    variables,
    xla,
)
from ipygpu.doctor.gather.installs import Resolver
from ipygpu.doctor.gather.subjects import Subject, with_loader_variables
from ipygpu.doctor.launcher import activation_sources
from ipygpu.errors import IpygpuError
from ipygpu.facts import Build, Elsewhere, Facts, Host, Install, Interpreter, Neighbour, Progress, Variables
from ipygpu.nvidia import probe
from ipygpu.nvidia.probe import DriverAnswer
from ipygpu.system.children import Children
from ipygpu.system.files import same_file
from ipygpu.system.tasks import spawn

T = TypeVar("T")
_FIRST_GLIMPSE = 0.6
_GRACE = 2.0


@dataclass(frozen=True)
class Options:
    framework: str | None = None
    shell: bool = True
    timeout: float = DEFAULT_TIMEOUT
    neighbours: bool = True
    """Whether to look in the other registered kernels for a framework that the target lacks."""


def gather(
    subject: Subject, options: Options, children: Children, glimpse: Callable[[Facts], None] | None = None
) -> Facts:
    """`glimpse` gets what is known so far, whenever the whole answer is slow in coming."""
    began = time.monotonic()
    gathering = _Gathering(subject, options, children)
    deadline = began + options.timeout + _GRACE
    wait(gathering.tasks.values(), _FIRST_GLIMPSE - (time.monotonic() - began))
    while (running := gathering.running()) and (left := deadline - time.monotonic()) > 0:
        if glimpse:
            glimpse(gathering.facts())
        # In short steps, because Windows delivers no interrupt during a wait.
        wait(running.values(), min(left, 1.0), FIRST_COMPLETED)
    facts = gathering.facts()
    late = dict.fromkeys(facts.pending, f"no answer within {options.timeout:g} s")
    return replace(facts, pending=(), unknown=facts.unknown | late)


def launched(subject: Subject, options: Options, children: Children) -> Subject:
    """The subject as a saved kernel's launcher would leave it."""
    launch, env, target = subject.launch, dict(subject.started), subject.target
    if launch is None:
        return subject
    if launch.activate:
        try:
            if not options.shell:
                raise LookupError("no shell was to be run")
            env |= shell.activate(launch.activate, launch.python, env, children, options.timeout)
        except (LookupError, OSError) as error:
            env["CONDA_PREFIX"] = launch.activate
            target = replace(target, assumed=(*target.assumed, f"its conda activation is left out: {error}"))
    env = launch.applied_to(env)
    now = None if subject.now is None else with_loader_variables(env, subject.now)
    return replace(subject, target=target, started=env, now=now, launch=None)


class _Gathering:
    """Tasks are named for what they learn, as the report will say it."""

    def __init__(self, subject: Subject, options: Options, children: Children) -> None:
        self.subject, self.options, self.children = subject, options, children
        self.system = platform.system()
        self.tasks: dict[str, Future[Any]] = {}
        if options.shell:
            asked = partial(shell.ask_terminal, subject.started, subject.target.cwd, children, options.timeout)
            self._start("your terminal", asked)
        self.interpreter = interpreters.describe(subject, children, options.timeout)
        self.subject = replace(subject, python=self.interpreter.executable)
        self.resolver = Resolver(self.subject, self.interpreter, self.system, children)
        self.packages = packages.installed(self.interpreter)
        self.installs = {
            name: Install(
                build,
                interpreters.hidden_build(build, self.interpreter, self.packages, self.system),
                progress=subject.progress.get(name, Progress()),
            )
            for name, build in interpreters.builds(self.interpreter, self.packages, self.system).items()
        }
        self._start_tasks()

    def _start_tasks(self) -> None:
        subject, prefix, timeout = self.subject, self.interpreter.prefix, self.options.timeout
        self._start("NVML", partial(driver.ask, "nvml", subject, self.children, timeout))
        self._start("CUDA", partial(driver.ask, "cuda", subject, self.children, timeout))
        self._start("the driver's library", self.resolver.driver)
        self._start("the machine", partial(host.describe, subject.env, subject.target.pid))
        self._start("the packages' files", partial(packages.owned_files, self.interpreter, self.packages))
        is_active = same_file(subject.started.get("CONDA_PREFIX", os.devnull), prefix)
        if self.options.shell and not is_active and any(map(os.path.exists, activation_sources(prefix))):
            activate = partial(shell.activate, prefix, subject.python, subject.started, self.children, timeout)
            self._start("conda activation", activate)
        for name, install in self.installs.items():
            if install.build.has_cuda:
                self._start(_libraries_of(name), partial(self.resolver.install, install))
                self._start(_compiler_of(name), partial(self.resolver.tools, install.build, subject.env))
        self._start("nearby copies", partial(copies.find, self.interpreter, [variables.allowed(subject.env)], None))
        wanted = [it for name, it in self.installs.items() if self.options.framework in (None, name)]
        if self.options.neighbours and not any(install.build.has_cuda for install in wanted):
            self._start("other kernels", self._kernels)
        # Each of these waits for tasks above it.
        self._start("other copies", self._copies)
        self._start("other variables", self._elsewhere)
        self._start("other toolkits", self._toolkits)
        self._start("the terminal's Python", self._terminal)
        self._start("NVML elsewhere", partial(self._driver_elsewhere, "nvml", "NVML"))
        self._start("CUDA elsewhere", partial(self._driver_elsewhere, "cuda", "CUDA"))

    def _start(self, name: str, work: Callable[[], object]) -> None:
        self.tasks[name] = spawn(work)

    def running(self) -> dict[str, Future[Any]]:
        return {name: task for name, task in self.tasks.items() if not task.done()}

    def _result(self, name: str, default: T, *, block: bool = True) -> T | Any:
        task = self.tasks.get(name)
        if task is None or not (block or task.done()) or task.exception():
            return default
        return task.result()

    def _variables(self, *, block: bool = True) -> dict[str, Variables]:
        subject = self.subject
        terminal = self._result("your terminal", None, block=block)
        known = {
            "started": subject.started,
            "now": subject.now,
            "server": subject.server.env if subject.server else None,
            "shell": terminal.variables if terminal else None,
            "activated": self._result("conda activation", None, block=block),
        }
        return {name: variables.allowed(env) for name, env in known.items() if env is not None}

    def _installs(self, *, block: bool = True) -> dict[str, Install]:
        return {
            name: replace(
                self._result(_libraries_of(name), install, block=block),
                tools=self._result(_compiler_of(name), None, block=block),
            )
            for name, install in self.installs.items()
        }

    def _intended(self) -> dict[str, Variables]:
        """The start-up variables as they would be without a slip of the keyboard."""
        started, found = self.subject.started, {}
        slips = [started[name] for name, meant in variables.misspelt(started).items() if meant == "LD_LIBRARY_PATH"]
        mended = list(variables.bad_entries(started, self.subject.target.cwd).values())
        for name, folders in (("misspelt", slips), ("mended", mended)):
            if folders:
                path = os.pathsep.join([*folders, started.get("LD_LIBRARY_PATH", "")])
                found[name] = variables.allowed(started) | {"LD_LIBRARY_PATH": path}
        return found

    def _elsewhere(self) -> dict[str, Elsewhere]:
        driver_lookups, installs = self._result("the driver's library", ()), self._installs()
        others = {name: env for name, env in (self._variables() | self._intended()).items() if name != "started"}
        return {name: self.resolver.elsewhere(env, driver_lookups, installs) for name, env in others.items()}

    def _copies(self) -> object:
        terminal = self._result("your terminal", None)
        environments = self._variables().values()
        return copies.find(self.interpreter, environments, terminal.python if terminal else None)

    def _toolkits(self) -> tuple[str, ...]:
        if all(install.tools is None or install.tools.complete for install in self._installs().values()):
            return ()
        roots = copies.toolkit_roots(self.interpreter, self._variables().values())
        return xla.usable_toolkits(roots, self.subject.env, self.children)

    def _driver_elsewhere(self, interface: probe.Interface, first: str) -> DriverAnswer | None:
        """Where the target can't reach the driver, a copy that it misses still says whether there is a GPU."""
        answer, soname = self._result(first, None), probe.LIBRARY[interface]
        if answer is None or answer.loaded:
            return None
        paths = [
            it.found.get("driver", {}).get(probe.LIBRARY["cuda"]) for it in self._result("other variables", {}).values()
        ]
        folders = [os.path.dirname(path) for path in paths if path]
        folders += [
            os.path.dirname(copy.path) for copy in self._result("other copies", ()) if copy.path.endswith(soname)
        ]
        path = next(filter(os.path.exists, (os.path.join(folder, soname) for folder in folders)), None)
        return driver.ask(interface, self.subject, self.children, self.options.timeout, path) if path else None

    def _neighbour(self, interpreter: Interpreter, kernel_name: str | None = None) -> Neighbour:
        builds: dict[str, Build] = interpreters.builds(interpreter, packages.installed(interpreter), self.system)
        return Neighbour(interpreter, tuple(build for build in builds.values() if build.is_genuine), kernel_name)

    def _terminal(self) -> Neighbour | None:
        terminal = self._result("your terminal", None)
        return self._neighbour(terminal.python) if terminal and terminal.python else None

    def _kernels(self) -> tuple[Neighbour, ...]:
        def describe(name: str, folder: str) -> Neighbour:
            subject = kernelspecs.subject_for(kernelspecs.read(name, folder))
            return self._neighbour(interpreters.describe(subject, self.children, min(self.options.timeout, 10)), name)

        tasks = [spawn(partial(describe, *entry)) for entry in kernelspecs.registered().items()]
        return tuple(task.result() for task in tasks if not isinstance(task.exception(), IpygpuError))

    def facts(self) -> Facts:
        pending = tuple(self.running())
        known = partial(self._result, block=False)
        failed = {name: task.exception() for name, task in self.tasks.items() if name not in pending}
        env = self.subject.env
        return Facts(
            target=self.subject.target,
            interpreter=self.interpreter,
            wanted=self.options.framework,
            variables=self._variables(block=False),
            misspelt=variables.misspelt(env),
            bad_entries=variables.bad_entries(env, self.subject.target.cwd),
            commands=interpreters.commands(env),
            packages=self.packages,
            owned_files=known("the packages' files", ()),
            installs=self._installs(block=False),
            driver_lookups=known("the driver's library", ()),
            elsewhere=known("other variables", {}),
            copies=known("other copies", ()) or known("nearby copies", ()),
            toolkits=known("other toolkits", ()),
            terminal=known("the terminal's Python", None),
            kernels=known("other kernels", ()),
            nvml=self._driver_answer("NVML"),
            cuda=self._driver_answer("CUDA"),
            host=known("the machine", Host(self.system, platform.machine())),
            imported=self._imported(),
            mapped=self.subject.mapped,
            unknown={name: str(error) or type(error).__name__ for name, error in failed.items() if error},
            pending=pending,
        )

    def _driver_answer(self, name: str) -> DriverAnswer | None:
        first: DriverAnswer | None = self._result(name, None, block=False)
        second = self.tasks[f"{name} elsewhere"]
        if first is None or first.loaded:
            return first
        return (second.result() or first) if second.done() and not second.exception() else None

    def _imported(self) -> tuple[str, ...]:
        names = (*FRAMEWORKS, "triton") if self.subject.target.kind == "this" else ()
        return tuple(name for name in list(sys.modules) if name in names)


def _libraries_of(name: str) -> str:
    return f"{FRAMEWORKS[name].TITLE}'s libraries"


def _compiler_of(name: str) -> str:
    return f"{FRAMEWORKS[name].TITLE}'s compiler"
