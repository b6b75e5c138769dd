"""The kernel is not the terminal: another Python, another framework, another PATH."""

from __future__ import annotations

import ntpath
import posixpath
from collections.abc import Iterable, Iterator

from ipygpu import frameworks
from ipygpu.display.words import capitalised, listing
from ipygpu.facts import Build, Facts, Install, Interpreter, Neighbour
from ipygpu.facts.tasks import Task
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import choices, fixes
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.fixes import AutomaticFix, target_name
from ipygpu.frameworks.base.install import pip_install
from ipygpu.frameworks.base.replacing import get_cuda_build, keep_one
from ipygpu.frameworks.base.variables import gpu_variables
from ipygpu.system.files import is_within


def _folder(facts: Facts, path: str) -> str:
    return ntpath.dirname(path) if facts.host.system == "Windows" else posixpath.dirname(path)


def _is_among(facts: Facts, path: str, *others: str) -> bool:
    """Windows ignores case, and takes either kind of slash."""
    paths = ntpath if facts.host.system == "Windows" else posixpath
    return paths.normcase(paths.normpath(path)) in (paths.normcase(paths.normpath(other)) for other in others)


def _entries(facts: Facts, value: str) -> list[str]:
    return value.split(";" if facts.host.system == "Windows" else ":")


def _describe(interpreter: Interpreter, builds: Iterable[Build]) -> str:
    has = listing(build_title(build) + ("" if build.has_cuda else " (CPU only)") for build in builds) or "no framework"
    return f"{interpreter.prefix} (Python {interpreter.version}) has {has}"


def wrong_environment(facts: Facts) -> Iterator[Finding]:
    if any(install.hidden for install in facts.wanted_installs.values()):
        return
    here = {name: install.build for name, install in facts.wanted_installs.items()}

    def gains(neighbour: Neighbour) -> list[Build]:
        """What it has that the target lacks. A different framework does not make up for a CPU-only one."""
        offered = [build for build in neighbour.builds if facts.is_wanted(build.name)]
        if not here:
            return offered
        if any(build.has_cuda is not False for build in here.values()):
            return [build for build in offered if build.name not in here and build.has_cuda]
        return [build for build in offered if build.name in here and build.has_cuda]

    useful = [
        neighbour
        for neighbour in (facts.terminal, *facts.kernels)
        if neighbour
        and not _is_among(facts, neighbour.interpreter.prefix, facts.interpreter.prefix)
        and gains(neighbour)
    ]
    useful.sort(key=lambda neighbour: not any(build.has_cuda for build in gains(neighbour)))
    is_searching = facts.awaits(Task.SHELL, Task.TERMINAL_PYTHON, Task.OTHER_KERNELS, Task.GPU_PACKAGES)
    if useful:
        yield _elsewhere(facts, useful, gains(useful[0]), here)
    elif not (here or is_searching) and (facts.wanted or not (facts.libraries or facts.asked)):
        yield _no_framework(facts)


def _needs_no_framework(facts: Facts) -> bool:
    """Whether the user's work is with a library that uses the GPU by itself."""
    builds = (library.build for library in facts.libraries.values())
    in_use = [build for build in builds if (build.name in facts.asked if facts.asked else not build.is_optional)]
    return not facts.wanted and any(build.runs_on is None for build in in_use)


def _elsewhere(facts: Facts, useful: list[Neighbour], gained: list[Build], here: dict[str, Build]) -> Finding:
    best, target = useful[0], target_name(facts)
    evidence = [Evidence(target, _describe(facts.interpreter, (install.build for install in facts.installs.values())))]
    for neighbour in useful[:4]:
        label = f"kernel {neighbour.kernel_name}" if neighbour.kernel_name else "your terminal"
        evidence.append(Evidence(label, _describe(neighbour.interpreter, neighbour.builds)))
    place = f"the kernel {best.kernel_name!r}" if best.kernel_name else "your terminal's Python"
    names = listing(frameworks.title(build.name) for build in gained)
    if any(build.has_cuda is not False for build in here.values()) or (not here and _needs_no_framework(facts)):
        title = f"{names} can be imported by {place}, and not by {target}."
        return Finding("framework-elsewhere", "info", title, tuple(evidence), Fix("Nothing, unless you need it here."))

    framework = gained[0].name if len(gained) == 1 else None
    what = f"the CUDA build of {names}" if here else names
    verb = "are" if len(gained) > 1 and not here else "is"
    title = f"{capitalised(target)} runs the wrong environment: {what} {verb} in {place}."
    return Finding("wrong-environment", "error", title, tuple(evidence), _switch_to(facts, best, useful), framework)


def _switch_to(facts: Facts, best: Neighbour, neighbours: list[Neighbour]) -> Fix:
    python = best.interpreter.executable
    if not facts.target.is_kernel:
        command = fixes.shell_command(facts, "ipygpu", "check", "--python", python)
        return Fix("Use that interpreter instead. To check it:", (command,))
    for neighbour in neighbours:
        if neighbour.kernel_name and _is_among(facts, neighbour.interpreter.prefix, best.interpreter.prefix):
            menu = "Select Kernel" if facts.on("vscode") else "Kernel > Change Kernel"
            return Fix(f"Switch to the kernel {neighbour.kernel_name!r} ({menu}).")
    return fixes.offer(facts, AutomaticFix(python=python, too_late="A running kernel can't change its interpreter."))


def _no_framework(facts: Facts) -> Finding:
    names = [facts.wanted] if facts.wanted else list(frameworks.checkers())
    return Finding(
        "no-framework",
        "error" if facts.wanted else "warning",
        f"{capitalised(target_name(facts))} has no {listing(map(frameworks.title, names), 'or')}.",
        (Evidence("looked in", f"{facts.interpreter.prefix} (Python {facts.interpreter.version})"),),
        _first_install(facts, names),
        facts.wanted,
    )


def _first_install(facts: Facts, names: list[str]) -> Fix:
    """The example is the first framework that has a CUDA build for this machine."""
    usable = [name for name in names if not isinstance(choices.choose(facts, name, None), Fix)]
    name = (usable or names)[0]
    action = "Install it" if facts.wanted else f"Install the one that you use, such as {frameworks.title(name)}"
    if usable or facts.cards or facts.gpus:
        return get_cuda_build(facts, name, action)
    return Fix(f"{action}:", (pip_install(facts, [name]),))


def shadowed(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.every_install.items():
        build, hidden = install.build, install.hidden
        if not build.is_genuine:
            title = f"`import {(*build.modules, name)[0]}` gets something that is not a whole {frameworks.title(name)}."
            fix = Fix(f"Rename or remove it{fixes.then_restart(facts)}.")
            yield Finding("framework-shadowed", "error", title, _locations(install), fix, name)
        elif hidden and (build.version, build.has_cuda) != (hidden.version, hidden.has_cuda):
            yield _hidden_by_another(facts, install, hidden)


def _locations(install: Install) -> tuple[Evidence, ...]:
    imports = Evidence("imports", install.build.location)
    return (imports, Evidence("hides", install.hidden.location)) if install.hidden else (imports,)


def _hidden_by_another(facts: Facts, install: Install, hidden: Build) -> Finding:
    build, folder = install.build, _folder(facts, install.build.location)
    fix: Fix
    if is_within(build.location, facts.interpreter.user_site or ""):
        source = "your user site-packages"
        late = "Imports are already set up."
        fix = fixes.offer(facts, AutomaticFix(variables={"PYTHONNOUSERSITE": "1"}, too_late=late))
    elif _is_among(facts, folder, *_entries(facts, facts.started.get("PYTHONPATH", ""))):
        source = "PYTHONPATH"
        fix = Fix(f"Take {folder} out of PYTHONPATH where it is set.")
    else:
        source = "an earlier folder on sys.path"
        fix = Fix("Remove that copy, or take its folder off sys.path.")
    title = f"{build_title(build)} from {source} hides the environment's own {build_title(hidden)}."
    if hidden.has_cuda and not build.has_cuda:
        return Finding("framework-shadowed", "error", f"A CPU-only {title}", _locations(install), fix, build.name)
    # It may be meant, so a repair must not undo it.
    fix = Fix(f"Nothing, if you meant it. Otherwise remove the copy in {source}.")
    return Finding("framework-shadowed", "warning", title, _locations(install), fix, build.name)


def overwritten(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.every_install.items():
        build = install.build
        versions = {package.version for package in build.packages}
        if name in facts.libraries and build.has_cuda is not False:
            continue  # where a library's CUDA build came last, the loader says whether it works
        if len(build.packages) > 1 and not (build.has_cuda and len(versions) == 1):
            ending = "." if build.has_cuda else ", and the CPU-only one came last."
            yield Finding(
                "framework-overwritten",
                "warning" if build.has_cuda else "error",
                f"Two builds of {frameworks.title(name)} wrote the same files{ending}",
                (
                    *(Evidence("installed", f"{package.name} {package.version}") for package in build.packages),
                    Evidence("folder", build.location),
                ),
                _leave_one(facts, build),
                name,
            )


def _leave_one(facts: Facts, build: Build) -> Fix:
    if isinstance(choices.choose(facts, build.name, build), Fix):
        return Fix(f"Keep only {build.packages[0].name}{fixes.then_restart(facts)}:", keep_one(facts, build))
    return get_cuda_build(facts, build.name, "Put the CUDA build in place of both")


def not_activated(facts: Facts) -> Iterator[Finding]:
    """Where it costs a library, the library rule has already said so."""
    activated = facts.variables.get("activated", {})
    changes = {
        name: activated[name]
        for name in gpu_variables()
        if name in activated and activated[name] != facts.now.get(name)
    }
    if changes:
        picks_devices = "CUDA_VISIBLE_DEVICES" in changes and len(facts.cards) > 1
        effect = "activated, it would get other GPUs" if picks_devices else "no library or device is lost by it"
        yield Finding(
            "env-not-activated",
            "warning" if picks_devices else "info",
            f"The conda environment was not activated for {target_name(facts)}.",
            (
                *(Evidence("would set", f"{name}={value}") for name, value in changes.items()),
                Evidence("effect", effect),
            ),
            fixes.offer(facts, AutomaticFix(activate=True, too_late="Only a new kernel can be activated.")),
        )


def commands(facts: Facts) -> Iterator[Finding]:
    interpreter = facts.interpreter
    # On Windows a conda environment has python.exe in the prefix itself, and pip.exe in Scripts.
    is_windows, own = facts.host.system == "Windows", _folder(facts, interpreter.executable)
    scripts = ntpath.join(interpreter.prefix, "Scripts") if is_windows else posixpath.join(interpreter.prefix, "bin")
    programs = (own, scripts) if is_windows and not _is_among(facts, own, scripts) else (own,)
    outside = {
        name: path for name, path in facts.commands.items() if not _is_among(facts, _folder(facts, path), own, scripts)
    }
    is_environment = not _is_among(facts, interpreter.prefix, interpreter.base_prefix) or interpreter.manager != "pip"
    first = _entries(facts, facts.now.get("PATH", ""))[: len(programs)]
    is_first = all(_is_among(facts, folder, *first) for folder in programs)
    if is_first or not (facts.target.is_kernel and is_environment):
        return
    if "python" in outside or ("pip" in outside and "pip" in interpreter.modules):
        yield Finding(
            "commands-from-other-env",
            "info",
            f"{listing(f'!{name}' for name in outside)} would run in another environment than this kernel's.",
            (
                *(Evidence(f"!{name}", path) for name, path in outside.items()),
                Evidence("this kernel", interpreter.executable),
            ),
            fixes.offer(facts, AutomaticFix(programs=programs)),
        )
