"""What an interpreter is, and which frameworks it would import."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from typing import Any

from ipygpu import frameworks
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.probes import describe_python, script
from ipygpu.errors import IpygpuError
from ipygpu.facts import Build, Interpreter, Package, Variables
from ipygpu.system.children import Children, records
from ipygpu.system.files import is_within, read_text, same_file

MODULES = [*frameworks.checkers(), *frameworks.library_modules(), "ipykernel", "pip", "pkg_resources"]
PROBE_ARGUMENTS = ["-B", script("describe_python"), *MODULES]


def describe(subject: Subject, children: Children, timeout: float) -> Interpreter:
    if subject.target.kind == "this":
        return from_answer(describe_python.describe(MODULES))
    try:
        argv = [subject.python, *subject.flags, *PROBE_ARGUMENTS]
        outcome = children.run(argv, env=subject.env, cwd=subject.target.cwd, timeout=timeout)
    except OSError as error:
        raise IpygpuError(f"The interpreter {subject.python} can't be started: {error.strerror}.") from None
    answer = records(outcome.stdout).get("interpreter")
    if answer is None:
        lines = outcome.stderr.strip().splitlines()
        said = next((line for line in lines if line.startswith("Fatal")), lines[-1] if lines else "")
        raise IpygpuError(
            f"{subject.python} is not a working Python 3.8 or later: it {outcome.failure or 'gave no answer'}."
            + (f" It said: {said.strip()[:300]}" if said else "")
        )
    return from_answer(answer)


def from_answer(answer: dict[str, Any]) -> Interpreter:
    prefix = answer["prefix"]
    if os.path.isdir(os.path.join(prefix, "conda-meta")):
        manager = "pixi" if os.path.join(os.sep, ".pixi", "envs", "") in prefix else "conda"
    else:
        made_by_uv = re.search(r"^uv *=", read_text(prefix, "pyvenv.cfg"), re.MULTILINE)
        manager = "uv" if made_by_uv else "pip"
    fields: dict[str, Any] = answer | {"path": tuple(answer["path"]), "manager": manager}
    return Interpreter(**fields)


def builds(interpreter: Interpreter, packages: Sequence[Package], system: str) -> dict[str, Build]:
    found = {
        name: frameworks.checkers()[name].read_build(location, packages, system)
        for name, location in interpreter.modules.items()
        if name in frameworks.checkers()
    }
    # A plain folder of that name, such as one of saved models, is not an install and hides none.
    return {name: build for name, build in found.items() if build.is_genuine or _is_code(build.location)}


def _is_code(location: str) -> bool:
    return os.path.isfile(location) or os.path.isfile(os.path.join(location, "__init__.py"))


def hidden_build(build: Build, interpreter: Interpreter, packages: Sequence[Package], system: str) -> Build | None:
    """The environment's own copy of a framework, where an import leads somewhere else."""
    if is_within(build.location, interpreter.prefix) and build.is_genuine:
        return None
    for folder in interpreter.path:
        location = os.path.join(folder, build.name)
        if os.path.isdir(location) and not same_file(location, build.location):
            other = frameworks.checkers()[build.name].read_build(location, packages, system)
            if other.is_genuine and (is_within(folder, interpreter.prefix) or not build.is_genuine):
                return other
    return None


def commands(variables: Variables) -> dict[str, str]:
    """What `!python` and `!pip` would run."""
    found = {name: shutil.which(name, path=variables.get("PATH", os.defpath)) for name in ("python", "pip")}
    return {name: path for name, path in found.items() if path}
