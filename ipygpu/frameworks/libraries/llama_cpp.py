"""llama-cpp-python. pip compiles it, and leaves CUDA out unless it is told otherwise."""

from __future__ import annotations

import os
from dataclasses import replace

from ipygpu.facts import Build, Facts, Request
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base import installers
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.library import Library, Surroundings, first_file, has_kernels, linked_cuda
from ipygpu.system.files import list_folder

_MAIN = "libllama.so"
_WITH_KERNELS = ("libggml-cuda.so", "libggml.so", _MAIN)  # from the newest layout to the oldest


class LlamaCpp(Library):
    module = "llama_cpp"
    title = "llama-cpp-python"

    def describe(self, build: Build, around: Surroundings) -> Build:
        if around.system == "Windows":
            names = list_folder(build.location, "lib")
            has_cuda = "ggml-cuda.dll" in names if "ggml-cpu.dll" in names else None
            return replace(build, has_cuda=has_cuda, is_optional=not has_cuda)
        path = _with_kernels(build, around)
        has_cuda = has_kernels(path)
        return replace(build, has_cuda=has_cuda, cuda=linked_cuda(path or ""), is_optional=not has_cuda)

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        return [Request((path,), read_at="imported") for path in [_with_kernels(build, around)] if path]

    def cpu_build_evidence(self) -> tuple[Evidence, ...]:
        return (Evidence("effect", "n_gpu_layers puts nothing on an NVIDIA GPU"),)

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return Fix(
            "Compile it again with CUDA, which needs the CUDA toolkit:",
            (installers.compile_again(facts, self.name, build, "--config-settings=cmake.define.GGML_CUDA=ON"),),
        )

    def conda_cuda_spec(self, version: str) -> str:
        return "llama.cpp=*=cuda*"


def _with_kernels(build: Build, around: Surroundings) -> str | None:
    """The file that has the kernels in a CUDA build."""
    own = [around.env.get("LLAMA_CPP_LIB_PATH") or os.path.join(build.location, "lib"), build.location]
    folders = [*own, os.path.join(around.interpreter.base_prefix, "lib")] if build.is_from_conda else own
    main = first_file(*(os.path.join(folder, _MAIN) for folder in folders))
    return main and first_file(*(os.path.join(os.path.dirname(main), name) for name in _WITH_KERNELS))


LIBRARY = LlamaCpp("llama-cpp-python")
