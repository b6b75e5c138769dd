"""NVIDIA's libraries: their files' names, and the packages that install them. docs/support.md lists the sources."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from ipygpu.system.files import read_text

NVML = "libnvidia-ml.so.1"


class Library(NamedTuple):
    title: str
    wheel: str | None
    """Without the `-cu12` that most releases add."""
    conda: str | None


LIBRARIES = {
    "cuda": Library("the NVIDIA driver", None, None),
    "nvidia-ml": Library("the NVIDIA driver", None, None),
    "cudart": Library("the CUDA runtime", "nvidia-cuda-runtime", "cuda-cudart"),
    "cublas": Library("cuBLAS", "nvidia-cublas", "libcublas"),
    "cublasLt": Library("cuBLAS", "nvidia-cublas", "libcublas"),
    "cudnn": Library("cuDNN", "nvidia-cudnn", "cudnn"),
    "cufft": Library("cuFFT", "nvidia-cufft", "libcufft"),
    "cufile": Library("cuFile", "nvidia-cufile", "libcufile"),
    "cupti": Library("CUPTI", "nvidia-cuda-cupti", "cuda-cupti"),
    "curand": Library("cuRAND", "nvidia-curand", "libcurand"),
    "cusolver": Library("cuSOLVER", "nvidia-cusolver", "libcusolver"),
    "cusparse": Library("cuSPARSE", "nvidia-cusparse", "libcusparse"),
    "cusparseLt": Library("cuSPARSELt", "nvidia-cusparselt", "cusparselt"),
    "nccl": Library("NCCL", "nvidia-nccl", "nccl"),
    "nvJitLink": Library("nvJitLink", "nvidia-nvjitlink", "libnvjitlink"),
    "nvrtc": Library("NVRTC", "nvidia-cuda-nvrtc", "cuda-nvrtc"),
    "nvshmem": Library("NVSHMEM", "nvidia-nvshmem", "libnvshmem3"),
    "nvToolsExt": Library("NVTX", "nvidia-nvtx", "cuda-nvtx"),
}

# From CUDA 13 on, only these wheels keep the major version in their name.
SUFFIXED_WHEELS = {"nvidia-cudnn", "nvidia-cusparselt", "nvidia-nccl", "nvidia-nvshmem"}

# What each major version of libcudnn opens for itself, as libcudnn_<part>.so.<major>.
CUDNN_PARTS = {
    8: ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    9: ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"),
}

_STEM = re.compile(r"lib(nvidia-ml|[a-zA-Z]+)(?:_\w+)?\.so|([a-zA-Z]+)64_\w+\.dll")


@functools.lru_cache(maxsize=4096)
def stem_of(file: str) -> str | None:
    """The key in LIBRARIES for a file name or path, if it is one of NVIDIA's."""
    match = _STEM.match(os.path.basename(file))
    stem = match and (match[1] or match[2])
    return stem if stem in LIBRARIES else None


def title_of(file: str) -> str:
    stem = stem_of(file)
    return LIBRARIES[stem].title if stem else os.path.basename(file)


def is_driver(file: str) -> bool:
    return stem_of(file) in ("cuda", "nvidia-ml")


def version_of(text: str | None) -> tuple[int, ...]:
    """The first dotted number in `text`, or an empty tuple."""
    match = re.search(r"\d+(?:\.\d+)*", text or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def major_of(file: str) -> int | None:
    """The 12 of `libcublas.so.12.1`."""
    return next(iter(version_of(os.path.basename(file).partition(".so")[2])), None)


def loaded_by(pid: int) -> tuple[str, ...]:
    """The paths of NVIDIA's libraries that a process has loaded. Only Linux tells."""
    lines = read_text(f"/proc/{pid}/maps").split("\n")
    paths = dict.fromkeys(line[line.find("/") :].removesuffix(" (deleted)") for line in lines if ".so" in line)
    return tuple(filter(stem_of, paths))
