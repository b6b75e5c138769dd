"""XGBoost. Its CUDA builds hold their own copy of CUDA, and need only the driver."""

from __future__ import annotations

import os
from dataclasses import replace

from ipygpu.facts import Build, Facts, Request
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.builds import first_match
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.library import Library, Surroundings, cuda_versions, first_file, has_kernels, linked_cuda
from ipygpu.nvidia.libraries import version_of

_FILE = "lib/libxgboost.so"
_FIRST_FOR_CUDA_13 = "3.1.3"
_FIRST_WITH_CUDA_13_AS_DEFAULT = (3, 4)
_LAST_FOR_CUDA_12 = "3.4.1"


class XGBoost(Library):
    title = "XGBoost"
    distributions = r"xgboost(-cpu|-cu\d+)?"
    marker = _FILE

    def describe(self, build: Build, around: Surroundings) -> Build:
        path = _library(build, around)
        names = [package.name for package in build.packages]
        has_cuda = False if names == ["xgboost-cpu"] else has_kernels(path)
        requires = "\n".join(line for package in build.packages[:1] for line in package.requires)
        cuda = version_of(first_match(r"^nvidia-nccl-cu(\d+)", requires)) or linked_cuda(path or "")
        return replace(build, has_cuda=has_cuda, cuda=cuda if has_cuda else None, is_optional=True)

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        return [Request((path,), read_at="imported") for path in [_library(build, around)] if path]

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return (Evidence("effect", 'with device="cuda" it does not train on the GPU'),)

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        version = build.version if build and build.version else _FIRST_FOR_CUDA_13
        if version_of(version) >= _FIRST_WITH_CUDA_13_AS_DEFAULT:
            wheels = {12: ("xgboost-cu12", min(version, _LAST_FOR_CUDA_12, key=version_of)), 13: ("xgboost", version)}
        else:
            wheels = {12: ("xgboost", version), 13: ("xgboost-cu13", max(version, _FIRST_FOR_CUDA_13, key=version_of))}
        return [
            Choice(("==".join(wheels[major]),), wheels[major][1], (major,), ())
            for major in cuda_versions(facts, wheels)
        ]

    def conda_cuda_spec(self, version: str) -> str:
        return "py-xgboost=*=cuda*"


def _library(build: Build, around: Surroundings) -> str | None:
    return first_file(os.path.join(build.location, _FILE), os.path.join(around.interpreter.base_prefix, _FILE))


LIBRARY = XGBoost("xgboost")
