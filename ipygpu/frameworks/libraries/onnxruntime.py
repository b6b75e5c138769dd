"""ONNX Runtime. Its CUDA provider is a library of its own. If that fails to load, a session runs on the CPU."""

from __future__ import annotations

import os
from dataclasses import replace

from ipygpu.facts import Build, Facts, Request
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.builds import first_match
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.library import Library, Surroundings, cuda_versions, linked_cuda
from ipygpu.nvidia.libraries import version_of
from ipygpu.system.files import list_folder, read_text

_PROVIDER = "capi/libonnxruntime_providers_cuda.so"
_GPU_WHEELS = ("onnxruntime-gpu", "ort-nightly-gpu")
# For each CUDA: the first release on PyPI that is built for it, and the release to change to.
_RELEASES = {11: ((1, 8), "1.18.1"), 12: ((1, 19), "1.23.2"), 13: ((1, 27), "1.28.0")}
_CUDNN = "libcudnn.so.9"


class OnnxRuntime(Library):
    title = "ONNX Runtime"
    distributions = r"onnxruntime(-(gpu|directml|openvino|rocm|migraphx|qnn|training))?|ort-nightly(-gpu)?"

    def marker_in(self, location: str) -> str:
        compiled = (name for name in list_folder(location, "capi") if name.startswith("onnxruntime_pybind11_state."))
        return f"capi/{next(compiled, '')}"

    def describe(self, build: Build, around: Surroundings) -> Build:
        """A CPU build that overwrites the GPU build leaves the provider's file behind, and never opens it."""
        provider = os.path.join(build.location, _PROVIDER)
        names = [package.name for package in build.packages]
        stated = first_match(r"^package_name = '(.+)'", read_text(build.location, "capi/build_and_package_info.py"))
        on_disk = names[0] if len(names) > 1 else stated
        was_overwritten = on_disk not in _GPU_WHEELS and any(name in _GPU_WHEELS for name in names)
        has_provider = any("providers_cuda" in name for name in list_folder(build.location, "capi"))
        has_cuda = on_disk in _GPU_WHEELS or (has_provider and not was_overwritten and not _is_cpu_wheel(build))
        return replace(
            build,
            has_cuda=has_cuda,
            cuda=linked_cuda(provider) if has_cuda else None,
            is_optional=not (has_cuda or was_overwritten),
        )

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        plan = [Request((os.path.join(build.location, _PROVIDER),), read_at="later")]
        # Later releases are not linked to cuDNN, and open it only for a model that needs it.
        if f"nvidia-cudnn-cu{(build.cuda or (0,))[0]}" in around.installed and around.in_wheels(f"lib/{_CUDNN}"):
            plan.append(Request((_CUDNN,), role="optional", read_at="later"))
        return plan

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return (Evidence("effect", "a session that asks for CUDAExecutionProvider warns, and runs on the CPU"),)

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        packages = sorted(build.packages if build else (), key=lambda package: package.name not in _GPU_WHEELS)
        versions = {major: version for major, (_, version) in _RELEASES.items()}
        for installed in (package.version for package in packages[:1]):
            own = [major for major, (first, _) in _RELEASES.items() if first <= version_of(installed)]
            versions |= dict.fromkeys(own[-1:], installed)
        return [
            Choice((f"onnxruntime-gpu=={versions[major]}",), versions[major], (major,), ())
            for major in cuda_versions(facts, versions)
        ]

    def conda_cuda_spec(self, version: str) -> str:
        return "onnxruntime=*=*cuda*"


def _is_cpu_wheel(build: Build) -> bool:
    """conda-forge's CUDA build has the same name as PyPI's CPU build."""
    return [package.name for package in build.packages] == ["onnxruntime"] and not build.is_from_conda


LIBRARY = OnnxRuntime("onnxruntime")
