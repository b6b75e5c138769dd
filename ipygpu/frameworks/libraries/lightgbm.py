"""LightGBM. PyPI's wheels have no CUDA, and conda-forge has both kinds of build."""

from __future__ import annotations

import os
from dataclasses import replace

from ipygpu.facts import Build, Facts, Request
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base import installers
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.library import Library, Surroundings, first_file, has_kernels, linked_cuda

_FILE = "lib_lightgbm.so"


class LightGbm(Library):
    title = "LightGBM"

    def describe(self, build: Build, around: Surroundings) -> Build:
        path = _library(build, around)
        has_cuda = has_kernels(path) if around.system == "Linux" else False  # its CUDA code is for Linux alone
        return replace(build, has_cuda=has_cuda, cuda=linked_cuda(path or ""), is_optional=True)

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        return [Request((path,), read_at="imported") for path in [_library(build, around)] if path]

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return (Evidence("effect", 'device_type="cuda" fails. "gpu" means OpenCL, which is not checked here'),)

    def unsupported_system(self, system: str) -> Fix | None:
        return None if system == "Linux" else Fix("LightGBM has CUDA only on Linux. On Windows, use WSL 2.")

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return self.unsupported_system(facts.host.system) or Fix(
            "PyPI has no CUDA build. Take conda-forge's, or compile one, which needs the CUDA toolkit and NCCL:",
            (installers.compile_again(facts, self.name, build, "--config-settings=cmake.define.USE_CUDA=ON"),),
        )

    def conda_cuda_spec(self, version: str) -> str:
        return "lightgbm=*=cuda*"


def _library(build: Build, around: Surroundings) -> str | None:
    folders = (build.location, os.path.join(build.location, "lib"), os.path.join(around.interpreter.base_prefix, "lib"))
    return first_file(*(os.path.join(folder, _FILE) for folder in folders))


LIBRARY = LightGbm("lightgbm")
