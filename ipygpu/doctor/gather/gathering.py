"""Runs every task at once. One that fails or is too slow is recorded as unanswered, and the rest go on."""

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

from ipygpu import frameworks
from ipygpu.doctor import DEFAULT_TIMEOUT
from ipygpu.doctor.gather import (
    copies,
    distributions,
    driver,
    host,
    interpreters,
    kernelspecs,
    packages,
    requirements,
    shell,
    variables,
    xla,
)
from ipygpu.doctor.gather.gpu_packages import Found, Search
from ipygpu.doctor.gather.installs import Resolver
from ipygpu.doctor.gather.package_loading import PackageLoader
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.launcher import needs_activation
from ipygpu.errors import IpygpuError
from ipygpu.facts import Copy, Elsewhere, Facts, Host, Install, Interpreter, Neighbour, Progress, Variables
from ipygpu.facts.tasks import Reason, Task, Unanswered
from ipygpu.frameworks.base.library import Surroundings
from ipygpu.frameworks.base.variables import with_loader_variables
from ipygpu.frameworks.base.xla import compiles_for
from ipygpu.nvidia.probe import LIBRARY, DriverAnswer, Interface
from ipygpu.system.children import Children
from ipygpu.system.files import same_file
from ipygpu.system.loader import library_path_variable
from ipygpu.system.tasks import spawn

T = TypeVar("T")
_TaskKey = tuple[Task, str]
"""A task, and the framework that it is for, or "" for none."""
_SECONDS_BEFORE_PROGRESS = 0.6
_GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Options:
    framework: str | None = None
    shell: bool = True
    timeout: float = DEFAULT_TIMEOUT
    neighbours: bool = True
    """Whether to look in the other registered kernels for a framework that the target lacks."""
    libraries: bool = True
    """Whether to look at the other libraries that use the GPU."""
    packages: tuple[str, ...] = ()
    """The packages that the user named."""


def gather(
    subject: Subject, options: Options, children: Children, on_progress: Callable[[Facts], None] | None = None
) -> Facts:
    """`on_progress` gets what is known so far, whenever the whole answer is slow in coming."""
    began = time.monotonic()
    gathering = _Gathering(subject, options, children)
    deadline = began + options.timeout + _GRACE_SECONDS
    wait(gathering.running(), _SECONDS_BEFORE_PROGRESS - (time.monotonic() - began))
    while (running := gathering.running()) and (left := deadline - time.monotonic()) > 0:
        if on_progress:
            on_progress(gathering.facts())
        # In short steps, because Windows delivers no interrupt during a wait.
        wait(running, min(left, 1.0), FIRST_COMPLETED)
    facts = gathering.facts()
    detail = f"no answer within {options.timeout:g} s"
    late = {task: replace(task, reason=Reason.TIMED_OUT, detail=detail) for task in facts.pending}
    return replace(facts, unanswered=tuple(late.get(task, task) for task in facts.unanswered))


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
    def __init__(self, subject: Subject, options: Options, children: Children) -> None:
        self.options, self.children = options, children
        self.system = platform.system()
        self.tasks: dict[_TaskKey, Future[Any]] = {}
        if options.shell:
            cwd = subject.target.cwd
            self._start(Task.SHELL, partial(shell.ask_terminal, subject.started, cwd, children, options.timeout))
        self.interpreter = interpreters.describe(subject, children, options.timeout)
        self.subject = replace(subject, python=self.interpreter.executable)
        self.resolver = Resolver(self.subject, self.interpreter, self.system, children)
        self.distributions = distributions.find(self.interpreter)
        self.packages = packages.installed(self.distributions)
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
        self._start(Task.NVML, partial(driver.ask, "nvml", subject, self.children, timeout))
        self._start(Task.CUDA, partial(driver.ask, "cuda", subject, self.children, timeout))
        self._start(Task.DRIVER_LIBRARY, self.resolver.driver)
        self._start(Task.HOST, partial(host.describe, subject.env, subject.target.pid))
        self._start(Task.OWNED_FILES, partial(packages.owned_files, self.interpreter, self.packages))
        is_active = same_file(subject.started.get("CONDA_PREFIX", os.devnull), prefix)
        if self.options.shell and not is_active and needs_activation(prefix):
            activate = partial(shell.activate, prefix, subject.python, subject.started, self.children, timeout)
            self._start(Task.ACTIVATION, activate)
        for name, install in self.installs.items():
            if install.build.has_cuda:
                self._start(Task.LIBRARIES, partial(self.resolver.install, install), name)
                self._start(Task.COMPILER, partial(self.resolver.tools, install.build, subject.env), name)
            unmet = partial(requirements.unmet, install.build, self.interpreter, self.distributions)
            self._start(Task.REQUIREMENTS, unmet, name)
        if self.options.libraries:
            self._start(Task.GPU_PACKAGES, self._find_libraries)
        self._start(Task.NEARBY_COPIES, partial(copies.find, self.interpreter, [variables.allowed(subject.env)], None))
        wanted = [install for name, install in self.installs.items() if self.options.framework in (None, name)]
        if self.options.neighbours and not any(install.build.has_cuda for install in wanted):
            self._start(Task.OTHER_KERNELS, self._kernels)
        # Each of these waits for tasks above it.
        self._start(Task.OTHER_COPIES, self._copies)
        self._start(Task.OTHER_VARIABLES, self._elsewhere)
        self._start(Task.OTHER_TOOLKITS, self._toolkits)
        self._start(Task.TERMINAL_PYTHON, self._terminal)
        self._start(Task.NVML_ELSEWHERE, partial(self._driver_elsewhere, "nvml", Task.NVML))
        self._start(Task.CUDA_ELSEWHERE, partial(self._driver_elsewhere, "cuda", Task.CUDA))

    def _start(self, task: Task, work: Callable[[], object], framework: str = "") -> None:
        self.tasks[task, framework] = spawn(work)

    def running(self) -> list[Future[Any]]:
        return [future for future in self.tasks.values() if not future.done()]

    def _result(self, task: Task, default: T, framework: str = "", *, block: bool = True) -> T | Any:
        future = self.tasks.get((task, framework))
        if future is None or not (block or future.done()) or future.exception():
            return default
        return future.result()

    def _variables(self, *, block: bool = True) -> dict[str, Variables]:
        subject = self.subject
        terminal = self._result(Task.SHELL, None, block=block)
        known = {
            "started": subject.started,
            "now": subject.now,
            "server": subject.server.env if subject.server else None,
            "shell": terminal.variables if terminal else None,
            "activated": self._result(Task.ACTIVATION, None, block=block),
        }
        return {name: variables.allowed(env) for name, env in known.items() if env is not None}

    def _installs(self, *, block: bool = True) -> dict[str, Install]:
        return {
            name: replace(
                self._result(Task.LIBRARIES, install, name, block=block),
                tools=self._result(Task.COMPILER, None, name, block=block),
                unmet=self._result(Task.REQUIREMENTS, (), name, block=block),
            )
            for name, install in self.installs.items()
        }

    def _find_libraries(self) -> Found:
        subject, loader = self.subject, self.resolver.loader(self.subject.env)
        around = Surroundings(
            self.interpreter,
            self.system,
            subject.env,
            {name: install.build for name, install in self.installs.items()},
            frozenset(distribution.name for distribution in self.distributions),
            find=lambda soname: loader.open([soname], None, []).found.get(soname),
            toolkits=lambda: copies.toolkit_roots(self.interpreter, self._variables().values()),
            is_this_process=subject.target.kind == "this",
        )

        def resolved(name: str) -> Install:
            return self._result(Task.LIBRARIES, self.installs[name], name)

        search = Search(PackageLoader(around, self.distributions, loader, subject.loaded, resolved))
        return search.run(self.options.packages, self.options.framework)

    def _libraries(self, *, block: bool = True) -> Found:
        return self._result(Task.GPU_PACKAGES, Found({}, self.options.packages, {}), block=block)

    def _elsewhere(self) -> dict[str, Elsewhere]:
        driver_lookups, installs = self._result(Task.DRIVER_LIBRARY, ()), self._installs()
        subject = self.subject
        environments = self._variables() | variables.corrected(subject.env, subject.target.cwd, subject.dll_folders)
        del environments["started"]
        known = {name: self.resolver.elsewhere(env, driver_lookups, installs) for name, env in environments.items()}
        lesser = self._libraries().libraries
        return {
            name: replace(known[name], found=known[name].found | self.resolver.found_under(env, lesser))
            for name, env in environments.items()
        }

    def _copies(self) -> tuple[Copy, ...]:
        terminal = self._result(Task.SHELL, None)
        more = {library_path_variable(): os.pathsep.join(self.subject.other_folders)}
        environments = [*self._variables().values(), more]
        return copies.find(self.interpreter, environments, terminal.python if terminal else None)

    def _toolkits(self) -> tuple[str, ...]:
        installs = [install for install in self._installs().values() if install.tools]
        cuda = self._result(Task.CUDA, None) if installs else None
        capabilities = xla.capabilities_to_serve(installs, cuda.devices if cuda else (), self.subject.env)
        if all(install.tools and compiles_for(install.tools, capabilities) for install in installs):
            return ()
        roots = copies.toolkit_roots(self.interpreter, self._variables().values())
        return xla.usable_toolkits(roots, capabilities, self.subject.env, self.children)

    def _driver_elsewhere(self, interface: Interface, first: Task) -> DriverAnswer | None:
        """Where the target can't reach the driver, a copy that it misses still says whether there is a GPU."""
        answer, soname = self._result(first, None), LIBRARY[interface]
        if answer is None or answer.loaded:
            return None
        elsewhere: dict[str, Elsewhere] = self._result(Task.OTHER_VARIABLES, {})
        paths = [there.found.get("driver", {}).get(LIBRARY["cuda"]) for there in elsewhere.values()]
        paths += [copy.path for copy in self._result(Task.OTHER_COPIES, ()) if copy.path.endswith(soname)]
        candidates = (os.path.join(os.path.dirname(path), soname) for path in paths if path)
        path = next(filter(os.path.exists, candidates), None)
        return driver.ask(interface, self.subject, self.children, self.options.timeout, path) if path else None

    def _neighbour(self, interpreter: Interpreter, kernel_name: str | None = None) -> Neighbour:
        builds = interpreters.builds(interpreter, packages.installed(distributions.find(interpreter)), self.system)
        return Neighbour(interpreter, tuple(build for build in builds.values() if build.is_genuine), kernel_name)

    def _terminal(self) -> Neighbour | None:
        terminal = self._result(Task.SHELL, None)
        return self._neighbour(terminal.python) if terminal and terminal.python else None

    def _kernels(self) -> tuple[Neighbour, ...]:
        def describe(name: str, folder: str) -> Neighbour:
            subject = kernelspecs.subject_for(kernelspecs.read(name, folder))
            return self._neighbour(interpreters.describe(subject, self.children, min(self.options.timeout, 10)), name)

        futures = [spawn(partial(describe, *entry)) for entry in kernelspecs.registered().items()]
        return tuple(future.result() for future in futures if not isinstance(future.exception(), IpygpuError))

    def facts(self) -> Facts:
        unanswered = self._unanswered()  # first, so that a task which ends meanwhile is not taken for an empty answer
        known = partial(self._result, block=False)
        env, found = self.subject.env, self._libraries(block=False)
        return Facts(
            target=self.subject.target,
            interpreter=self.interpreter,
            wanted=self.options.framework,
            variables=self._variables(block=False),
            misspelt=variables.misspelt(env),
            bad_entries=variables.bad_entries(env, self.subject.target.cwd),
            commands=interpreters.commands(env),
            packages=self.packages,
            owned_files=known(Task.OWNED_FILES, ()),
            installs=self._installs(block=False),
            driver_lookups=known(Task.DRIVER_LIBRARY, ()),
            elsewhere=known(Task.OTHER_VARIABLES, {}),
            copies=known(Task.OTHER_COPIES, ()) or known(Task.NEARBY_COPIES, ()),
            toolkits=known(Task.OTHER_TOOLKITS, ()),
            terminal=known(Task.TERMINAL_PYTHON, None),
            kernels=known(Task.OTHER_KERNELS, ()),
            nvml=self._driver_answer(Task.NVML, Task.NVML_ELSEWHERE),
            cuda=self._driver_answer(Task.CUDA, Task.CUDA_ELSEWHERE),
            host=known(Task.HOST, Host(self.system, platform.machine())),
            imported=self._imported(),
            mapped=self.subject.mapped,
            unanswered=unanswered,
            hostname=platform.node() or None,
            libraries=found.libraries,
            asked=found.asked,
            near_names=found.near_names,
        )

    def _unanswered(self) -> tuple[Unanswered, ...]:
        found = []
        for (task, framework), future in self.tasks.items():
            about = frameworks.title(framework)
            if not future.done():
                found.append(Unanswered(task, Reason.PENDING, about=about))
            elif error := future.exception():
                reason = Reason.TIMED_OUT if isinstance(error, TimeoutError) else Reason.FAILED
                found.append(Unanswered(task, reason, str(error) or type(error).__name__, about))
        return tuple(found)

    def _driver_answer(self, task: Task, task_elsewhere: Task) -> DriverAnswer | None:
        answer: DriverAnswer | None = self._result(task, None, block=False)
        if answer is None or answer.loaded:
            return answer
        elsewhere = self.tasks[task_elsewhere, ""]
        return (elsewhere.result() or answer) if elsewhere.done() and not elsewhere.exception() else None

    def _imported(self) -> tuple[str, ...]:
        if self.subject.target.kind != "this":
            return ()
        watched = {
            module for name, checker in frameworks.checkers().items() for module in (name, *checker.watched_modules)
        }
        watched |= {module for library in frameworks.described().values() for module in library.watched_modules}
        return tuple(module for module in list(sys.modules) if module in watched)
