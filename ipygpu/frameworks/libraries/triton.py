"""Triton, which is also what `torch.compile` uses. Before its first kernel it builds a Python module in C."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ipygpu.facts import Build, Facts, Interpreter
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base import fixes, install
from ipygpu.frameworks.base.fixes import AutomaticFix, target_name
from ipygpu.frameworks.base.library import Library, Surroundings, first_file, lacks

_EFFECT = Evidence("effect", "torch.compile and every Triton kernel fail, and the rest of PyTorch works")
_COMPILERS = ("gcc", "clang")


def cannot_build(facts: Facts) -> Iterator[Finding]:
    found = facts.libraries.get("triton")
    severity: Severity = "info" if found and found.doubt else "error"
    if found and lacks(found.build, "compiler"):
        named = found.build.parts["CC"]
        looked = f"CC={named}, which is not a program" if named else "gcc and clang on PATH, and the variable CC"
        title = f"Triton needs a C compiler, and {target_name(facts)} finds none."
        evidence = (Evidence("looked for", looked), _EFFECT)
        yield Finding("c-compiler-missing", severity, title, evidence, _get_compiler(facts, found.build), "triton")
    if found and lacks(found.build, "headers"):
        title = "Triton needs Python's C headers, and this Python was installed without them."
        evidence = (Evidence("looked for", _header(facts.interpreter)), _EFFECT)
        yield Finding("python-headers-missing", severity, title, evidence, _get_headers(facts), "triton")


def _get_compiler(facts: Facts, build: Build) -> Fix:
    if nearby := build.parts.get("nearby compiler"):
        folder = os.path.dirname(nearby)  # the compiler needs the assembler and the linker beside it too
        is_on_path = folder in facts.now.get("PATH", "").split(":")
        return fixes.offer(facts, AutomaticFix(variables={"CC": nearby}, programs=() if is_on_path else (folder,)))
    if facts.interpreter.manager in ("conda", "pixi"):
        return Fix("Install one into the environment, then check again:", (install.conda_install(facts, ["gcc"]),))
    return Fix("Install the system package gcc, or add it to your image. On a cluster, load its module.")


def _get_headers(facts: Facts) -> Fix:
    version = ".".join(facts.interpreter.version.split(".")[:2])
    names = f"python{version}-dev on Debian and Ubuntu, and python{version}-devel on Fedora and Red Hat"
    return Fix(f"Install the system package that has them, or add it to your image. It is {names}.")


def _header(interpreter: Interpreter) -> str:
    version = ".".join(interpreter.version.split(".")[:2])
    return os.path.join(interpreter.base_prefix, "include", f"python{version}", "Python.h")


class Triton(Library):
    title = "Triton"
    distributions = r"(pytorch-)?triton(-windows|-rocm|-xpu|-nightly)?"
    other_name = "torch-compile"
    marker = "_C/libtriton.so"
    rules = (cannot_build,)

    def describe(self, build: Build, around: Surroundings) -> Build:
        build = replace(build, has_cuda=True, runs_on="torch" if "torch" in around.builds else None)
        if around.system != "Linux":
            return build
        env, interpreter = around.env, around.interpreter
        names = [env["CC"]] if env.get("CC") else _COMPILERS
        nearby = os.pathsep.join([os.path.join(interpreter.prefix, "bin"), "/usr/local/bin", "/usr/bin"])
        parts = {
            "CC": env.get("CC"),
            "compiler": _which(names, env.get("PATH", os.defpath)),
            "nearby compiler": _which([*_COMPILERS, "cc"], nearby),
            "headers": _headers(around),
        }
        if not (parts["compiler"] and parts["headers"]):
            parts["built before"] = _in_cache(env)
        return replace(build, parts=parts)

    def doubt(self, build: Build) -> str | None:
        return (
            "it can't build its module, but its cache has one that may do" if build.parts.get("built before") else None
        )


def _in_cache(env: Mapping[str, str]) -> str | None:
    home = env.get("TRITON_HOME") or env.get("HOME", "")
    cache = env.get("TRITON_CACHE_DIR") or os.path.join(home, ".triton", "cache")
    return next(glob.iglob(os.path.join(glob.escape(cache), "*", "cuda_utils*.so")), None)


def _which(names: Sequence[str], path: str) -> str | None:
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def _headers(around: Surroundings) -> str | None:
    own = _header(around.interpreter)
    with_flags = glob.glob(os.path.join(glob.escape(os.path.dirname(own)) + "[a-z]*", "Python.h"))  # as in python3.13t
    named = [around.env.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH", "TRITON_CUDACRT_PATH")]
    folders = [folder for value in named for folder in value.split(":") if folder]
    return first_file(own, *with_flags, *(os.path.join(folder, "Python.h") for folder in folders))


LIBRARY = Triton("triton")
