"""The capability to read a framework's out-of-memory errors. It runs after every failed cell, so it imports little."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.memory import Failure

SIZE = r"(\d+(?:\.\d+)?) ?(bytes|B|[KMGTPE]iB)\b"
_UNITS = {"bytes": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50, "EiB": 2**60}
_CUDA_REFUSED = (
    r"CUDA (?:runtime )?(?:error|failure 2)(?: \(2\))? ?: out of memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CUFFT_ALLOC_FAILED"
    r"|(?:CUBLAS|CUSOLVER|CUSPARSE)_STATUS_ALLOC_FAILED|CUDNN_STATUS_\w*(?:ALLOC|DEVICE_ALLOCATION)_FAILED"
)
_CUDA_DISGUISES = r"(?:CUBLAS|CUDNN|CUSOLVER)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR)"


class OutOfMemoryReader:
    """Knows the words of old and current releases. Each method gives None for a text that it does not recognise."""

    def read_own_words(self, text: str) -> Failure | None:
        """Words that only this framework uses. The failure names the framework, whichever class the error has."""
        return None

    def read_shared_words(self, text: str) -> Failure | None:
        """Words that others use too. The failure names no framework, because the words alone can't tell."""
        return None


def read_size(text: str, *patterns: str) -> int | None:
    """The bytes in the first pattern that matches. Each pattern has the two groups of `SIZE`."""
    for pattern in patterns:
        if match := re.search(pattern, text):
            return round(float(match[1]) * _UNITS[match[2]])
    return None


def read_disguise(text: str, pattern: str) -> Failure | None:
    """`pattern` matches the errors that CUDA's libraries give on a full GPU, but for other reasons too."""
    match = re.search(pattern, text)
    return Failure(is_outside_pool=True, disguise=match[0]) if match else None


def read_cuda_error(text: str) -> Failure | None:
    """The words of CUDA and its libraries, which any package may pass on."""
    if re.search(_CUDA_REFUSED, text):
        return Failure(is_outside_pool=True)
    return read_disguise(text, _CUDA_DISGUISES)
