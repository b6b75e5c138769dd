"""The out-of-memory errors of XLA, the compiler that TensorFlow and JAX share."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.memory import HOST, Failure
from ipygpu.frameworks.base.out_of_memory import SIZE, OutOfMemoryReader, read_disguise, read_size

HOST_ALLOCATOR = r"(?:by|with) allocator \w*(?:cpu|host)"
_ANY_DEVICE = (
    rf"Out of memory while trying to allocate {SIZE}",
    r"Failed to allocate request for [\d.]+\w+ \((\d+)(B)\)",
)
_CPU_ONLY = rf"Out of memory allocating {SIZE}"
_DISGUISES = (
    r"DNN library initialization failed|[Ff]ailed to create cublas handle|without BLAS support"
    r"|No (?:BLAS|Blas) support (?:for|in) stream|Failed to initialize BLAS support"
)


class XlaOutOfMemory(OutOfMemoryReader):
    def read_shared_words(self, text: str) -> Failure | None:
        if asked := read_size(text, *_ANY_DEVICE):
            return Failure(library="XLA", device=HOST if re.search(HOST_ALLOCATOR, text) else None, asked=asked)
        if asked := read_size(text, _CPU_ONLY):
            return Failure(library="XLA", device=HOST, asked=asked)
        return read_disguise(text, _DISGUISES)
