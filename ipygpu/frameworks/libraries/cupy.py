"""CuPy. It has one distribution for each major version of CUDA, and compiles every operation with NVRTC."""

from __future__ import annotations

import os
from dataclasses import replace

from ipygpu.facts import Build, Facts, Request, Role
from ipygpu.findings import Fix
from ipygpu.frameworks.base.choices import Choice
from ipygpu.frameworks.base.library import Library, Surroundings, cuda_versions, first_file, linked_cuda
from ipygpu.nvidia.libraries import stem_of, version_of
from ipygpu.system import elf
from ipygpu.system.files import list_folder, read_text

_LIBS = "cupy_backends/cuda/libs"
# CuPy imports each of these modules when it is first needed.
_MODULES: tuple[tuple[str, str, Role], ...] = (
    (_LIBS, "cublas", "required"),
    (_LIBS, "curand", "optional"),
    (_LIBS, "cusparse", "optional"),
    (_LIBS, "cusolver", "optional"),
    ("cupy/cuda", "cufft", "optional"),
)
_FIRST_FOR_CUDA_13, _LAST_FOR_CUDA_11 = "13.6.0", "13.6.0"


class CuPy(Library):
    title = "CuPy"
    distributions = r"cupy(-cuda\w+|-rocm.*|-core)?"

    def marker_in(self, location: str) -> str:
        compiled = (name for name in list_folder(location, "_core") if name.endswith((".so", ".pyd")))
        return next((f"_core/{name}" for name in compiled if name.startswith("core.")), "__init__.py")

    def describe(self, build: Build, around: Surroundings) -> Build:
        if build.packages and "rocm" in build.packages[0].name:
            return replace(build, has_cuda=False, accelerator="ROCm")
        cuda = linked_cuda(_module(build, _LIBS, "cublas") or "")
        return replace(build, has_cuda=True, cuda=cuda, modules=("cupy", "cupyx", "cupy_backends"))

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        if build.cuda is None:
            return []
        nvrtc = "libnvrtc.so.11.2" if build.cuda == (11,) else f"libnvrtc.so.{build.cuda[0]}"
        wanted: list[tuple[str, str | None, Role]] = [(nvrtc, _module(build, _LIBS, "nvrtc"), "required")]
        for folder, name, role in _MODULES:
            if path := _module(build, folder, name):
                wanted += [(soname, path, role) for soname in elf.read(path).needed if stem_of(soname)]
        uses_pathfinder = "pathfinder" in read_text(os.path.dirname(build.location), _LIBS, "__init__.py")
        preloads = (_by_pathfinder(soname, around) for soname, _, _ in wanted if uses_pathfinder)
        return [
            *(Request((path,), role="preload") for path in preloads if path),
            *(Request((soname,), asker, role, "later") for soname, asker, role in wanted),
        ]

    def finds_its_wheels(self, build: Build, system: str) -> bool:
        return version_of(build.version) >= (14,)

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        installed = build.version if build and build.version else _FIRST_FOR_CUDA_13
        versions = {
            11: min(installed, _LAST_FOR_CUDA_11, key=version_of),
            12: installed,
            13: max(installed, _FIRST_FOR_CUDA_13, key=version_of),
        }
        return [
            Choice((f"cupy-cuda{major}x=={versions[major]}",), versions[major], (major,), ())
            for major in cuda_versions(facts, versions)
        ]

    def conda_cuda_spec(self, version: str) -> str:
        return "cupy"


def _module(build: Build, folder: str, name: str) -> str | None:
    folder = os.path.join(os.path.dirname(build.location), folder)
    files = (file for file in list_folder(folder) if file.startswith(f"{name}.") and file.endswith(".so"))
    return next((os.path.join(folder, file) for file in files), None)


def _by_pathfinder(soname: str, around: Surroundings) -> str | None:
    """NVIDIA's cuda.pathfinder tries the wheels, conda, the loader and then the toolkit that a variable names."""
    env = around.env
    in_conda = first_file(os.path.join(env["CONDA_PREFIX"], "lib", soname)) if env.get("CONDA_PREFIX") else None
    if early := around.in_wheels(f"lib/{soname}") or in_conda:
        return early
    toolkit = env.get("CUDA_PATH") or env.get("CUDA_HOME")
    if not toolkit or around.find(soname):
        return None
    return first_file(*(os.path.join(toolkit, folder, soname) for folder in ("lib64", "lib")))


LIBRARY = CuPy("cupy")
