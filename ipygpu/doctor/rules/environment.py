"""The kernel is not the terminal: another Python, another framework, another PATH."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ipygpu.display.words import capitalised, listing
from ipygpu.doctor.frameworks import FRAMEWORKS
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import Remedy, named, subject
from ipygpu.facts import Build, Facts, Install, Interpreter, Neighbour
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import GPU_VARIABLES
from ipygpu.system.files import is_within


def _describe(interpreter: Interpreter, builds: list[Build]) -> str:
    has = listing(named(build) + ("" if build.has_cuda else " (CPU only)") for build in builds) or "no framework"
    return f"{interpreter.prefix} (Python {interpreter.version}) has {has}"


def _place(neighbour: Neighbour) -> str:
    return f"the kernel {neighbour.kernel_name!r}" if neighbour.kernel_name else "your terminal's Python"


def wrong_environment(facts: Facts) -> Iterator[Finding]:
    here = {name: it.build for name, it in facts.installs.items() if facts.wanted in (None, name)}
    if any(it.hidden for name, it in facts.installs.items() if name in here):
        return
    neighbours = [
        it for it in (facts.terminal, *facts.kernels) if it and it.interpreter.prefix != facts.interpreter.prefix
    ]

    def gains(neighbour: Neighbour) -> list[Build]:
        """What it has that the target lacks. A different framework is no cure for a CPU-only one."""
        offered = [build for build in neighbour.builds if facts.wanted in (None, build.name)]
        if not here:
            return offered
        if any(build.has_cuda is not False for build in here.values()):
            return [build for build in offered if build.name not in here and build.has_cuda]
        return [build for build in offered if build.name in here and build.has_cuda]

    useful = [neighbour for neighbour in neighbours if gains(neighbour)]
    useful.sort(key=lambda neighbour: not any(build.has_cuda for build in gains(neighbour)))
    if useful:
        yield _elsewhere(facts, useful, gains(useful[0]), here)
    elif not here and not {"your terminal", "the terminal's Python", "other kernels"} & set(facts.pending):
        yield _no_framework(facts)


def _elsewhere(facts: Facts, useful: list[Neighbour], gained: list[Build], here: dict[str, Build]) -> Finding:
    best = useful[0]
    evidence = (
        f"{subject(facts)}: {_describe(facts.interpreter, [it.build for it in facts.installs.values()])}",
        *(
            f"{f'kernel {it.kernel_name}' if it.kernel_name else 'your terminal'}: "
            + _describe(it.interpreter, list(it.builds))
            for it in useful[:4]
        ),
    )
    names = listing(advice.title(build.name) for build in gained)
    if any(build.has_cuda is not False for build in here.values()):
        title = f"{names} can be imported by {_place(best)}, and not by {subject(facts)}."
        return Finding("framework-elsewhere", "info", title, evidence, Fix("Nothing, unless you need it here."))

    framework = gained[0].name if len(gained) == 1 else None
    what = f"the CUDA build of {names}" if here else names
    verb = "are" if gained[1:] and not here else "is"
    title = f"{capitalised(subject(facts))} runs the wrong environment: {what} {verb} in {_place(best)}."
    registered = next(
        (it for it in useful if it.kernel_name and it.interpreter.prefix == best.interpreter.prefix), None
    )
    fix: Fix
    if not facts.target.is_kernel:
        again = advice.run(facts, "ipygpu", "check", "--python", best.interpreter.executable)
        fix = Fix("Use that interpreter instead. To check it:", (again,))
    elif registered:
        menu = "Select Kernel" if facts.on("vscode") else "Kernel > Change Kernel"
        fix = Fix(f"Switch to the kernel {registered.kernel_name!r} ({menu}).")
    else:
        late = "A running kernel can't change its interpreter."
        fix = advice.offer(facts, Remedy(python=best.interpreter.executable, too_late=late))
    return Finding("wrong-environment", "error", title, evidence, fix, framework)


def _no_framework(facts: Facts) -> Finding:
    name = facts.wanted or "tensorflow"
    lacks = advice.title(name) if facts.wanted else "TensorFlow, PyTorch or JAX"
    command = advice.install(facts, [FRAMEWORKS[name].cuda_requirement(None, None)])
    text = "Install it" if facts.wanted else "Install the one that you use. For TensorFlow"
    return Finding(
        "no-framework",
        "error" if facts.wanted else "warning",
        f"{capitalised(subject(facts))} has no {lacks}.",
        (f"looked in: {facts.interpreter.prefix} (Python {facts.interpreter.version})",),
        Fix(f"{text}:", (command,)),
        facts.wanted,
    )


def shadowed(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        build, hidden = install.build, install.hidden
        if not build.is_genuine:
            evidence = (f"imports: {build.location}", *([f"hides: {hidden.location}"] if hidden else []))
            title = f"`import {name}` gets something that is not a whole {advice.title(name)}."
            text = f"Rename or remove it{advice.then_restart(facts)}."
            yield Finding("framework-shadowed", "error", title, evidence, Fix(text), name)
        elif hidden and (build.version, build.has_cuda) != (hidden.version, hidden.has_cuda):
            yield _hidden_by_another(facts, install, hidden)


def _hidden_by_another(facts: Facts, install: Install, hidden: Build) -> Finding:
    build = install.build
    loses_gpu = bool(hidden.has_cuda and not build.has_cuda)
    fix: Fix
    if is_within(build.location, facts.interpreter.user_site or ""):
        source = "your user site-packages"
        fix = advice.offer(facts, Remedy(variables={"PYTHONNOUSERSITE": "1"}, too_late="Imports are already set up."))
    elif os.path.dirname(build.location) in facts.started.get("PYTHONPATH", "").split(os.pathsep):
        source, fix = (
            "PYTHONPATH",
            Fix(f"Take {os.path.dirname(build.location)} out of PYTHONPATH where it is set."),
        )
    else:
        source, fix = (
            "an earlier folder on sys.path",
            Fix("Remove that copy, or take its folder off sys.path."),
        )
    if not loses_gpu:  # it may be meant, so a repair must not undo it
        fix = Fix(f"Nothing, if you meant it. Otherwise remove the copy in {source}.")
    return Finding(
        "framework-shadowed",
        "error" if loses_gpu else "warning",
        f"{'A CPU-only ' * loses_gpu}{named(build)} from {source} hides the environment's own {named(hidden)}.",
        (f"imports: {build.location}", f"hides: {hidden.location}"),
        fix,
        build.name,
    )


def overwritten(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        build = install.build
        if len(build.packages) > 1 and not (build.has_cuda and len({it.version for it in build.packages}) == 1):
            wanted = FRAMEWORKS[name].cuda_requirement(build, None)
            remove = advice.pip(facts, "uninstall", *dict.fromkeys(package.name for package in build.packages))
            yield Finding(
                "framework-overwritten",
                "warning" if build.has_cuda else "error",
                f"Two builds of {advice.title(name)} wrote the same files"
                + ("." if build.has_cuda else ", and the CPU-only one came last."),
                (
                    *(f"installed: {it.name} {it.version}" for it in build.packages),
                    f"folder: {build.location}",
                ),
                Fix(
                    f"Remove both and install one{advice.then_restart(facts)}:",
                    (remove, advice.install(facts, [wanted], replacing=name)),
                ),
                name,
            )


def activation_changes(facts: Facts) -> dict[str, str]:
    """The GPU's variables that activation would change."""
    activated = facts.variables.get("activated", {})
    return {
        name: activated[name]
        for name in GPU_VARIABLES
        if activated.get(name, facts.now.get(name)) != facts.now.get(name)
    }


def not_activated(facts: Facts) -> Iterator[Finding]:
    """Where it costs a library, the library rule has already said so."""
    changes = activation_changes(facts)
    if changes:
        picks_devices = "CUDA_VISIBLE_DEVICES" in changes and len(facts.cards) > 1
        effect = "it would get other GPUs" if picks_devices else "no library or device is lost by it"
        yield Finding(
            "env-not-activated",
            "warning" if picks_devices else "info",
            f"The conda environment was not activated for {subject(facts)}.",
            (*(f"would set: {name}={value}" for name, value in changes.items()), f"effect: {effect}"),
            advice.offer(facts, Remedy(activate=True, too_late="Only a new kernel can be activated.")),
        )


def commands(facts: Facts) -> Iterator[Finding]:
    own = os.path.dirname(facts.interpreter.executable)
    homes = (
        own,
        os.path.join(facts.interpreter.prefix, "bin"),
        os.path.join(facts.interpreter.prefix, "Scripts"),
    )
    strays = {name: path for name, path in facts.commands.items() if os.path.dirname(path) not in homes}
    is_environment = facts.interpreter.prefix != facts.interpreter.base_prefix or facts.interpreter.manager != "pip"
    is_first = facts.now.get("PATH", "").split(os.pathsep)[0] == own
    if is_first or not (facts.target.is_kernel and is_environment):
        return
    if "python" in strays or ("pip" in strays and "pip" in facts.interpreter.modules):
        yield Finding(
            "commands-from-other-env",
            "info",
            f"{listing(f'!{name}' for name in strays)} would run in another environment than this kernel's.",
            (
                *(f"!{name}: {path}" for name, path in strays.items()),
                f"this kernel: {facts.interpreter.executable}",
            ),
            advice.offer(facts, Remedy(programs=(own,))),
        )
