"""XLA's compile-time files. Without them the GPU is listed, and training fails."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ipygpu import frameworks
from ipygpu.display.words import dotted, listing
from ipygpu.facts import Facts, Install, XlaTools
from ipygpu.facts.tasks import Task
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.fixes import AutomaticFix
from ipygpu.frameworks.base.install import conda_install, pip_install, wheel_for
from ipygpu.frameworks.base.xla import XlaChecker


def tools(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        checker = frameworks.checkers()[name]
        if isinstance(checker, XlaChecker) and install.tools and not install.tools.complete:
            yield _incomplete(facts, checker, install, install.tools)


def _is_complete_under(facts: Facts, variables: str, framework: str) -> bool:
    there = facts.elsewhere[variables].tools.get(framework) if variables in facts.elsewhere else None
    return there is not None and there.complete


def _incomplete(facts: Facts, checker: XlaChecker, install: Install, found: XlaTools) -> Finding:
    name, who = install.build.name, frameworks.title(install.build.name)
    missing, searched = [], ", ".join(found.roots)
    if found.libdevice is None:
        missing.append("libdevice")
    if all(ptxas.refused for ptxas in found.ptxas):
        missing.append("a usable ptxas")
        searched += ", and PATH"
    what = listing(missing)
    if _is_complete_under(facts, "activated", name):
        code, title = "env-not-activated", f"The conda environment was not activated, so {who} can't find {what}."
    elif _is_complete_under(facts, "shell", name):
        code, title = "path-not-inherited", f"In your terminal {who} finds {what}, and here it does not."
    else:
        code, title = "xla-tools-missing", f"{who} can't find {what}, which XLA needs to compile for the GPU."
    is_optional = checker.trains_without_xla(install.build)
    refused = (ptxas for ptxas in found.ptxas if ptxas.refused)
    evidence = (
        Evidence("searched", searched),
        *(
            Evidence("refused", f"{ptxas.path} ({dotted(ptxas.version or ()) or 'it does not run'})")
            for ptxas in refused
        ),
        *(Evidence("found", root) for root in facts.toolkits[:1]),
        Evidence(
            "effect", f"the GPU is listed, and {'code that uses jit_compile' if is_optional else 'training'} fails"
        ),
    )
    fix = _fix(facts, checker, install, needs_activation=code == "env-not-activated")
    return Finding(code, "warning" if is_optional else "error", title, evidence, fix, name)


def _fix(facts: Facts, checker: XlaChecker, install: Install, *, needs_activation: bool) -> Fix:
    build = install.build
    if facts.toolkits:
        root = facts.toolkits[0]
        is_read = install.progress.reached(checker.reads_toolkit_at)
        # Before 2.17, TensorFlow takes a ptxas on PATH ahead of the toolkit's.
        has_refused_one = install.tools is not None and any(ptxas.refused for ptxas in install.tools.ptxas)
        fix = AutomaticFix(
            variables=checker.toolkit_variables(root, facts.now),
            programs=(os.path.join(root, "bin"),) if has_refused_one else (),
            activate=needs_activation,
            too_late=f"{frameworks.title(build.name)} has already read its settings." if is_read else None,
        )
        return fixes.offer(facts, fix)
    if needs_activation:
        return fixes.offer(facts, AutomaticFix(activate=True, too_late="Only a new kernel can be activated."))
    if facts.lacks(Task.OTHER_TOOLKITS):
        return Fix("The search for a CUDA toolkit did not finish. Check again, and allow longer with --timeout.")
    if build.is_from_conda and build.cuda and build.cuda >= (12,):
        command = conda_install(facts, ["cuda-nvcc-tools", f"cuda-version={build.cuda[0]}"])
    else:
        command = pip_install(facts, [wheel_for(build, "nvidia-cuda-nvcc")])
    return Fix("Install NVIDIA's compiler tools, then check again:", (command,))
