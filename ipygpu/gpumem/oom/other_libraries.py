"""The out-of-memory errors of GPU libraries that ipygpu has no framework for. They ask CUDA for memory directly."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.memory import Failure

TITLES = {
    "cupy": "CuPy",
    "cupy_backends": "CuPy",
    "numba": "Numba",
    "onnxruntime": "ONNX Runtime",
    "pycuda": "PyCUDA",
}
"""By the package of the error's class."""

_CUPY = (
    r"Out of memory allocating (\d[\d,]*) bytes \(allocated so far: (\d[\d,]*) bytes"
    r"(?:, limit set to: (\d[\d,]*) bytes)?"
)
# RMM is the allocator of cuDF, cuML and the rest of RAPIDS. It raises a plain MemoryError.
_RMM = r"std::bad_alloc: out_of_memory: (?:CUDA error|RMM failure)(?: \(failed to allocate (\d+) bytes\))?"


def read_own_words(text: str) -> Failure | None:
    if match := re.search(_CUPY, text):
        asked, held, limit = map(_number, match.groups())
        return Failure(library="CuPy", asked=asked, in_use=held, reserved=held, limit=limit, is_outside_pool=True)
    if match := re.search(_RMM, text):
        return Failure(library="RAPIDS", asked=_number(match[1]), is_outside_pool=True)
    return None


def _number(digits: str | None) -> int | None:
    return int(digits.replace(",", "")) if digits else None
