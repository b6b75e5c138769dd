"""PyTorch is linked against its CUDA libraries, and preloads the wheels that it finds on `sys.path`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ipygpu.facts import Build, Interpreter, Package, Progress, Request, Stage, Variables
from ipygpu.frameworks.base.builds import XlaSearch, first_match, owners
from ipygpu.nvidia import libcuda
from ipygpu.nvidia.catalog import version_of
from ipygpu.system.files import list_folder, read_text
from ipygpu.system.introspection import peek

TITLE = "PyTorch"
CONDA_PACKAGE = "pytorch"
# `torch.cuda.is_available()` remembers that it found no driver and leaves no sign of it, so assume that it has run.
OPENS_DRIVER_AT: Stage = "imported"


def read_build(location: str, packages: Sequence[Package], system: str) -> Build:
    info = read_text(location, "version.py")

    def stated(key: str) -> str | None:
        return first_match(rf"""^{key}\b[^=]*= *['"](.+)['"]""", info)

    if stated("__version__") is None:
        return Build("torch", None, location, is_genuine=False)
    targets = read_text(location, "include/ATen/cuda/CUDAConfig.h")
    macros = read_text(location, "include/caffe2/core/macros.h")
    return Build(
        name="torch",
        version=stated("__version__"),
        location=location,
        has_cuda=stated("cuda") is not None,
        accelerator="ROCm" if stated("hip") else "Intel GPUs" if stated("xpu") else None,
        cuda=version_of(stated("cuda")) or None,
        cudnn=version_of(first_match(r'"CUDNN_VERSION", "(.*?)"', macros)) or None,
        binaries=tuple(sorted(map(int, re.findall(r"code=\[?sm_(\d+)", targets)))),
        ptx=tuple(sorted(map(int, re.findall(r"code=(?:\[sm_\w+,)?compute_(\d+)", targets)))),
        packages=owners(location, "version.py", packages, ["torch"]),
    )


def load_plan(build: Build, interpreter: Interpreter, system: str) -> list[Request]:
    if system == "Windows":
        return []  # the wheel holds every DLL and loads it by its path
    folder = os.path.join(build.location, "lib")
    linear_algebra = os.path.join(folder, "libtorch_cuda_linalg.so")
    return [
        Request((os.path.join(folder, "libtorch_global_deps.so"),), role="preload"),
        *(Request((path,), role="preload") for path in _preloads(build, interpreter)),
        Request((os.path.join(folder, "libtorch_cuda.so"),), read_at="imported"),
        *([Request((linear_algebra,), role="optional", read_at="later")] * os.path.exists(linear_algebra)),
    ]


def _preloads(build: Build, interpreter: Interpreter) -> list[str]:
    """The table in `torch/__init__.py`, resolved as `_preload_cuda_deps` does."""
    table = re.findall(r"(\w+)['\"][:,] ['\"](lib[\w-]+\.so\.)\*\[0-9\]", read_text(build.location, "__init__.py"))
    sites = [site for site in interpreter.path if os.path.isdir(os.path.join(site, "nvidia"))]
    shared = f"cu{build.cuda[0]}" if build.cuda else ""
    paths = []
    for wheel, start in table:
        folders = [os.path.join(site, "nvidia", name, "lib") for site in sites for name in (wheel, shared)]
        files = ((folder, name) for folder in folders for name in list_folder(folder))
        paths += [os.path.join(*file) for file in files if file[1].startswith(start) and file[1][-1].isdigit()][:1]
    return paths


def xla_search(build: Build, interpreter: Interpreter, variables: Variables) -> XlaSearch | None:
    return None


def progress() -> Progress:
    if peek("torch", "__version__") is None:
        return Progress()
    if peek("torch.cuda", "_initialized"):
        return Progress("running")
    gpus = libcuda.device_count()
    return Progress("imported" if gpus is None else "listed", gpus)


def cuda_requirement(build: Build | None, driver_major: int | None) -> str:
    return f"torch=={build.version.partition('+')[0]}" if build and build.version else "torch"
