"""How PyTorch is checked."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from ipygpu.facts import Build, Facts, Interpreter, Package, Progress, Request, Stage
from ipygpu.findings import Fix
from ipygpu.frameworks.base.builds import first_match, owners
from ipygpu.frameworks.base.check import Checker, TrialScript
from ipygpu.frameworks.base.choices import Choice, Companion
from ipygpu.frameworks.torch import install, loading, rules
from ipygpu.nvidia import libcuda
from ipygpu.nvidia.libraries import version_of
from ipygpu.system.files import read_text
from ipygpu.system.introspection import peek


class TorchChecker(Checker):
    distributions = "torchvision|torchaudio"
    conda_package = "pytorch"
    library_folders = ("torch/lib",)
    linked_as = r"lib(torch|c10|shm|caffe2)\w*\.so"
    symbols = r"_Z[A-Z]*(3c10|4c10d|2at|5torch|6caffe2)|aoti_torch_|torch_|THP"
    compiles_extensions = True
    read_once: Mapping[str, Stage] = {"PYTORCH_ALLOC_CONF": "running", "PYTORCH_CUDA_ALLOC_CONF": "running"}
    often_misspelt = ("PYTORCH_CUDA_ALLOC_CONF",)
    # `torch.cuda.is_available()` remembers that it found no driver and leaves no sign of it, so assume that it has run.
    opens_driver_at = "imported"
    hides_empty_listing = True
    rules = (rules.shared_memory, rules.model_on_cpu)
    trial = TrialScript(os.path.join(os.path.dirname(__file__), "trial.py"), {}, ("Failed to initialize NumPy",))

    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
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

    def load_plan(self, build: Build, interpreter: Interpreter, system: str) -> list[Request]:
        return loading.load_plan(build, interpreter, system)

    def progress(self) -> Progress:
        if peek("torch", "__version__") is None:
            return Progress()
        if peek("torch.cuda", "_initialized"):
            return Progress("running")
        gpus = libcuda.device_count()  # `torch.cuda.is_available()` leaves no mark in Python
        return Progress("imported" if gpus is None else "listed", gpus)

    def is_using_gpu(self, progress: Progress) -> bool:
        return bool(progress.gpus) or progress.reached("running")  # it gets that far only on a GPU

    def cuda_builds(self, facts: Facts, build: Build | None) -> list[Choice] | Fix:
        return install.cuda_builds(facts, build)

    def companion(self, build: Build, package: str) -> Companion | None:
        return install.companion(build, package)

    def restore_bundle(self, facts: Facts, build: Build) -> tuple[str, ...]:
        return install.reinstall(facts, build)
