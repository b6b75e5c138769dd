"""NVIDIA's libraries: their files' names, and the packages that install them. docs/support.md lists the sources."""

from __future__ import annotations

import functools
import ntpath
import re
from collections.abc import Iterable
from typing import NamedTuple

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
    "zlibwapi": Library("zlibwapi.dll", None, None),  # not NVIDIA's own, but cuDNN 8 for Windows needs it
}

# From CUDA 13 on, only these wheels keep the major version in their name.
SUFFIXED_WHEELS = {"nvidia-cudnn", "nvidia-cusparselt", "nvidia-nccl", "nvidia-nvshmem"}

_STEM = re.compile(r"lib(nvidia-ml|[a-zA-Z]+)(?:_\w+)?\.so|([a-zA-Z]+)(?:_[a-z_]+)?(?:64_[\d_.]+|_\d+_0)\.dll")
_UNVERSIONED_DLLS = {"nvcuda.dll": "cuda", "nvml.dll": "nvidia-ml", "zlibwapi.dll": "zlibwapi"}


@functools.lru_cache(maxsize=4096)
def stem_of(file: str) -> str | None:
    """The key in LIBRARIES for a file name or path, if it is one of NVIDIA's."""
    name = file.rpartition("/")[2].rpartition("\\")[2]  # both, so that facts from Windows can be judged anywhere
    match = _STEM.match(name)
    stem = (match[1] or match[2]) if match else _UNVERSIONED_DLLS.get(name.lower())
    return stem if stem in LIBRARIES else None


def title_of(file: str) -> str:
    stem = stem_of(file)
    return LIBRARIES[stem].title if stem else ntpath.basename(file)


def is_driver(file: str) -> bool:
    return stem_of(file) in ("cuda", "nvidia-ml")


def version_of(text: str | None) -> tuple[int, ...]:
    """The first dotted number in `text`, or an empty tuple."""
    match = re.search(r"\d+(?:\.\d+)*", text or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def major_of(file: str) -> int | None:
    """The 12 of `libcublas.so.12.1`, and the 8 of `cudnn64_8.dll`."""
    name = ntpath.basename(file)
    return next(iter(version_of(name.partition("64_" if name.endswith(".dll") else ".so")[2])), None)


def cuda_of(sonames: Iterable[str]) -> tuple[int, ...] | None:
    """The CUDA that a file with these dependencies is built for. Only some libraries are numbered as CUDA is."""
    numbered = (soname for soname in sonames if stem_of(soname) in ("cudart", "cublas", "cublasLt", "nvrtc"))
    return next(((major,) for major in map(major_of, numbered) if major), None)


def without_version(file: str) -> str:
    """What the files of a library's major versions share: `libcudnn_ops` or `cudnn_ops`."""
    return re.split(r"\.so|64_|\.dll", ntpath.basename(file))[0]
