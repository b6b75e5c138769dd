"""XLA's compile-time files. Without them the GPU is listed, and training fails."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ipygpu.display.words import dotted, listing
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import Remedy
from ipygpu.facts import Facts, Install, XlaTools
from ipygpu.findings import Finding, Fix, Severity
from ipygpu.nvidia.catalog import version_of

_FOUND_UNDER = {
    "activated": (
        "env-not-activated",
        "The conda environment was not activated, so {who} can't find {what}.",
    ),
    "shell": ("path-not-inherited", "In your terminal {who} finds {what}, and here it does not."),
}


def tools(facts: Facts) -> Iterator[Finding]:
    for install in facts.installs.values():
        if install.tools and not install.tools.complete:
            yield _incomplete(facts, install, install.tools)


def _incomplete(facts: Facts, install: Install, found: XlaTools) -> Finding:
    build = install.build
    has_ptxas = any(not ptxas.refused for ptxas in found.ptxas)
    what = listing([*["libdevice"] * (found.libdevice is None), *["a usable ptxas"] * (not has_ptxas)])
    code, title = "xla-tools-missing", "{who} can't find {what}, which XLA needs to compile for the GPU."
    for context, explanation in _FOUND_UNDER.items():
        there = facts.elsewhere[context].tools.get(build.name) if context in facts.elsewhere else None
        if there and there.complete:
            code, title = explanation
            break
    # Keras compiles with XLA by default from TensorFlow 2.11.
    is_optional = build.name == "tensorflow" and (0,) < version_of(build.version) < (2, 11)
    severity: Severity = "warning" if is_optional else "error"
    evidence = (
        f"searched: {', '.join(found.roots)}" + ("" if has_ptxas else ", and PATH"),
        *(f"refused: {it.path} ({dotted(it.version or ()) or 'it does not run'})" for it in found.ptxas if it.refused),
        *(f"found: {root}" for root in facts.toolkits[:1]),
        f"effect: the GPU is listed, and {'code that uses jit_compile' if is_optional else 'training'} fails",
    )
    title = title.format(who=advice.title(build.name), what=what)
    return Finding(code, severity, title, evidence, _fix(facts, install, code), build.name)


def _fix(facts: Facts, install: Install, code: str) -> Fix:
    build = install.build
    if facts.toolkits:
        root = facts.toolkits[0]
        if build.name == "jax":  # it sets XLA's flag itself, from this variable, when it is imported
            variables, is_read = {"CUDA_ROOT": root}, install.progress.reached("imported")
        else:
            others = re.sub(r"""--xla_gpu_cuda_data_dir=("[^"]*"|'[^']*'|\S*)""", "", facts.now.get("XLA_FLAGS", ""))
            value = f'"{root}"' if re.search(r"\s", root) else root
            variables = {"XLA_FLAGS": f"{others.strip()} --xla_gpu_cuda_data_dir={value}".strip()}
            is_read = install.progress.reached("running")
        # Before 2.17, TensorFlow takes a ptxas on PATH ahead of the flag's.
        refused_on_path = any(ptxas.refused for ptxas in install.tools.ptxas) if install.tools else False
        remedy = Remedy(
            variables=variables,
            programs=(os.path.join(root, "bin"),) * refused_on_path,
            activate=code == "env-not-activated",
            too_late=f"{advice.title(build.name)} has already read its settings." if is_read else None,
        )
        return advice.offer(facts, remedy)
    if code == "env-not-activated":
        return advice.offer(facts, Remedy(activate=True, too_late="Only a new kernel can be activated."))
    if advice.is_from_conda(build) and (build.cuda or ()) >= (12,):
        command = advice.conda_install(facts, ["cuda-nvcc-tools", f"cuda-version={(build.cuda or (12,))[0]}"])
    else:
        command = advice.install(facts, [advice.wheel_for(build, "nvidia-cuda-nvcc")])
    return Fix("Install NVIDIA's compiler tools, then check again:", (command,))
