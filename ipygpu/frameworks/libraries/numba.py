"""Numba. It compiles for the GPU with NVVM, and looks for that in more places if numba-cuda is installed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ipygpu.facts import Build, Facts
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes, install
from ipygpu.frameworks.base.builds import first_match
from ipygpu.frameworks.base.fixes import AutomaticFix
from ipygpu.frameworks.base.library import Library, Surroundings, cuda_versions, lacks
from ipygpu.nvidia.libraries import version_of
from ipygpu.system.files import list_folder, read_text

_TARGET = "numba-cuda"
_SYSTEM_TOOLKIT = "/usr/local/cuda"


def no_nvvm(facts: Facts) -> Iterator[Finding]:
    found = facts.libraries.get("numba")
    if found and (lacks(found.build, "NVVM") or lacks(found.build, "libdevice")):
        what = "NVVM" if lacks(found.build, "NVVM") else "libdevice"
        evidence = [Evidence("effect", "@cuda.jit fails, and Numba's code for the CPU works")]
        if toolkit := found.build.parts["toolkit"]:
            evidence.insert(0, Evidence("found", f"{toolkit}, where it does not look"))
        title = f"Numba can't compile for the GPU, because it does not find NVIDIA's {what}."
        yield Finding("nvvm-missing", "error", title, tuple(evidence), _get_nvvm(facts, found.build), "numba")


def _get_nvvm(facts: Facts, build: Build) -> Fix:
    # A variable that is set already may be right for something else, so it is left alone.
    if (toolkit := build.parts["toolkit"]) and not (facts.now.get("CUDA_HOME") or facts.now.get("CUDA_PATH")):
        late = "Numba has already looked, and does not look again." if "numba.cuda" in facts.imported else None
        return fixes.offer(facts, AutomaticFix(variables={"CUDA_HOME": toolkit}, too_late=late))
    major = next(iter(cuda_versions(facts, (12, 13))), None)
    if major is None:
        return Fix("Install a CUDA toolkit that this driver and GPU can run, and set CUDA_HOME to its folder.")
    restart = fixes.then_restart(facts)
    if build.is_from_conda:
        command = install.conda_install(facts, ["cuda-nvcc-impl", "cuda-nvrtc", f"cuda-version={major}"])
        return Fix(f"Install it{restart}:", (command,))
    command = install.pip_install(facts, [f"{_TARGET}[cu{major}]"])
    return Fix(f"Install NVIDIA's CUDA target for Numba, which brings NVVM{restart}:", (command,))


class Numba(Library):
    title = "Numba"
    distributions = "numba"
    other_name = _TARGET
    watched_modules = ("numba.cuda",)
    rules = (no_nvvm,)

    def describe(self, build: Build, around: Surroundings) -> Build:
        has_target = _TARGET in around.installed
        build = replace(build, has_cuda=True, is_optional=not has_target)
        if around.system != "Linux":
            return build
        parts = _for_the_target(around) if has_target else _for_numba_alone(around)
        toolkits = around.toolkits() if None in parts.values() else []
        whole = (root for root in toolkits if _nvvm_in(root, "nvvm/lib64") and _libdevice_in(root, "nvvm/libdevice"))
        return replace(build, parts=parts | {"toolkit": next(whole, None)})

    def refusal(self, build: Build, package: str, version: str) -> str | None:
        code = read_text(build.location, "__init__.py")
        newest = first_match(r"numpy_version > \((\d+, \d+)\)", code)
        if package == "numpy" and newest and version_of(version)[:2] > version_of(newest.replace(", ", ".")):
            return f"Numba refuses to be imported beside any NumPy after {newest.replace(', ', '.')}"
        return None


def _for_numba_alone(around: Surroundings) -> dict[str, str | None]:
    """It settles on the first place that exists, whether or not the file is there."""
    prefix, env = around.interpreter.prefix, around.env
    if around.interpreter.manager in ("conda", "pixi"):
        for library, device in (("lib", "lib"), ("nvvm/lib64", "nvvm/libdevice")):
            if nvvm := _nvvm_in(prefix, library):
                return {"NVVM": nvvm, "libdevice": _libdevice_in(prefix, device)}
    root = env.get("CUDA_HOME", env.get("CUDA_PATH", _SYSTEM_TOOLKIT))
    debians = None if os.path.exists(root) else _libdevice_in("/usr/lib/nvidia-cuda-toolkit", "libdevice")
    return {
        "NVVM": _nvvm_in(root, "nvvm/lib64") or around.find("libnvvm.so"),
        "libdevice": _libdevice_in(root, "nvvm/libdevice") or debians,
    }


def _for_the_target(around: Surroundings) -> dict[str, str | None]:
    """Its search has changed between releases, so any place that one of them tries will do."""
    env = around.env
    named = (env.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))
    roots = [around.interpreter.prefix, *filter(None, named), _SYSTEM_TOOLKIT]
    in_roots = (_nvvm_in(root, folder) for root in roots for folder in ("nvvm/lib64", "lib"))
    in_wheels = around.in_wheels("lib/libnvvm.so.4", "nvvm/lib64/libnvvm.so")
    return {"NVVM": in_wheels or next(filter(None, in_roots), None) or around.find("libnvvm.so.4")}


def _nvvm_in(root: str, folder: str) -> str | None:
    return _last(os.path.join(root, folder), r"libnvvm\.so(\.\d+)+")


def _libdevice_in(root: str, folder: str) -> str | None:
    return _last(os.path.join(root, folder), r"libdevice(\.\d+)*\.bc")


def _last(folder: str, pattern: str) -> str | None:
    return max(
        (os.path.join(folder, name) for name in list_folder(folder) if re.fullmatch(pattern, name)), default=None
    )


LIBRARY = Numba("numba")
