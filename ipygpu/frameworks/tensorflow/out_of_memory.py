"""TensorFlow's out-of-memory errors."""

from __future__ import annotations

import math
import re

from ipygpu.frameworks.base.memory import HOST, Failure
from ipygpu.frameworks.base.out_of_memory import read_disguise
from ipygpu.frameworks.base.xla_out_of_memory import HOST_ALLOCATOR, XlaOutOfMemory

_WITH_SHAPE = r"OOM when allocating (?:temporary )?tensor (?:with|of) shape ?\[([\d, ]*)\](?: and type (\w+))?(.*)"
_WITHOUT_SHAPE = r"failed to allocate memory\s+(?:\[Op:|\[\[)"
_FAILED_COPY = "Dst tensor is not initialized"
_DISGUISES = r"Failed to get convolution algorithm|Blas \w+ launch failed|No algorithm worked!"
_ITEM_SIZES = {"bool": 1, "half": 2, "float": 4, "double": 8}


class TensorFlowOutOfMemory(XlaOutOfMemory):
    def read_own_words(self, text: str) -> Failure | None:
        if match := re.search(_WITH_SHAPE, text):
            shape, dtype, rest = match.groups()
            # Its GPU:N is not CUDA's N after `set_visible_devices`, so a GPU is left to be found.
            device = HOST if re.search(f"device:CPU|{HOST_ALLOCATOR}", rest) else None
            return Failure("tensorflow", device, _tensor_size(shape, dtype or ""))
        if re.search(_WITHOUT_SHAPE, text):
            return Failure("tensorflow")
        if _FAILED_COPY in text:
            return Failure("tensorflow", disguise=_FAILED_COPY)
        return None

    def read_shared_words(self, text: str) -> Failure | None:
        return super().read_shared_words(text) or read_disguise(text, _DISGUISES)


def _tensor_size(shape: str, dtype: str) -> int | None:
    bits = re.search(r"\d+", dtype)
    item_size = int(bits[0]) // 8 if bits else _ITEM_SIZES.get(dtype)
    return math.prod(map(int, re.findall(r"\d+", shape))) * item_size if item_size else None
