"""Keras 3. It runs on the framework that its settings name, whether or not that one is installed or has CUDA."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ipygpu import frameworks
from ipygpu.facts import Build, Facts
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.library import Library, Surroundings
from ipygpu.system.files import read_text
from ipygpu.system.introspection import peek

_VARIABLE = "KERAS_BACKEND"
_DEFAULT = "tensorflow"
_BACKENDS = ("tensorflow", "jax", "torch")
_WITHOUT_GPU = ("numpy", "openvino")


def backend(facts: Facts) -> Iterator[Finding]:
    found = facts.libraries.get("keras")
    if found is None or "backend" not in found.build.parts:
        return
    name, who = found.build.parts["backend"] or "", build_title(found.build)
    chosen = Evidence("backend", f"{name}, {found.build.parts['chosen by']}")
    installed = {key: install.build for key, install in facts.installs.items() if key in _BACKENDS}
    with_cuda = next((key for key, build in installed.items() if build.has_cuda), None)
    if name in _BACKENDS and name not in installed:
        title = f"{who} is set to run on {frameworks.title(name)}, which is not installed."
        other = with_cuda or next(iter(installed), None)
        fix = (
            _switch_to(facts, other)
            if other
            else Fix(f"Install one. A check with --framework {name} gives the command.")
        )
        evidence = (chosen, Evidence("effect", "`import keras` fails"))
        yield Finding("keras-backend-missing", "error", title, evidence, fix, "keras")
    elif with_cuda and (name in _WITHOUT_GPU or (name in installed and installed[name].has_cuda is False)):
        what = f"a CPU-only {frameworks.title(name)}" if name in installed else name
        title = f"{who} trains on the CPU: it runs on {what}, and not on {frameworks.title(with_cuda)}."
        yield Finding("keras-backend-on-cpu", "error", title, (chosen,), _switch_to(facts, with_cuda), "keras")


def _switch_to(facts: Facts, name: str) -> Fix:
    """A backend changes how a model behaves, so `%gpufix` leaves the choice to the user."""
    when = "Restart the kernel, and run this" if "keras" in facts.imported else "Run this"
    text = f"{when} before Keras is imported, so that it uses {frameworks.title(name)}:"
    return Fix(text, (fixes.set_variable(facts, _VARIABLE, name),))


class Keras(Library):
    title = "Keras"
    distributions = "keras(-nightly)?"
    opens_libraries = False
    watched_modules = ("keras",)
    rules = (backend,)

    def describe(self, build: Build, around: Surroundings) -> Build:
        if not os.path.exists(os.path.join(build.location, "src", "backend", "config.py")):
            return replace(build, runs_on=_DEFAULT, is_optional=True)  # Keras 2 has no choice
        name, source = _setting(around)
        return replace(
            build,
            runs_on=name if name in _BACKENDS else None,
            is_optional=name in _WITHOUT_GPU and not any(found.has_cuda for found in around.builds.values()),
            parts={"backend": name, "chosen by": source},
        )

    def doubt(self, build: Build) -> str | None:
        return None if build.runs_on else f"ipygpu does not check its backend, {build.parts.get('backend')}"


def _setting(around: Surroundings) -> tuple[str, str]:
    """The backend, and where that choice comes from."""
    env = around.env
    if around.is_this_process and peek("keras", "__version__"):
        in_use = peek("keras.src.backend.config", "_BACKEND")
        if isinstance(in_use, str):
            return in_use, "since Keras was imported"
    if env.get(_VARIABLE):
        return env[_VARIABLE], f"from {_VARIABLE}"
    home = env.get("USERPROFILE" if around.system == "Windows" else "HOME") or os.path.expanduser("~")
    path = os.path.join(env.get("KERAS_HOME") or os.path.join(home if os.access(home, os.W_OK) else "/tmp", ".keras"))
    path = os.path.join(path, "keras.json")
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(read_text(path))["backend"]), f"from {path}"
    return _DEFAULT, "which is the default"


LIBRARY = Keras("keras")
