"""Reads out-of-memory errors, in the words of old and current releases. It runs after every error, so it is light."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

from ipygpu.frameworks.base.memory import HOST, Failure

_SIZE = r"(\d+(?:\.\d+)?) ?(bytes|B|[KMGTPE]iB)\b"
# Some releases cut the asynchronous allocator's message off after its first three words.
_TORCH = r"(?m)CUDA out of memory\. Tried to allocate|Allocation on device.{0,9}would exceed|^Allocation on device ?$"
_TORCH_FIGURES = {
    "asked": (rf"Tried to allocate {_SIZE}", rf"Requested +: {_SIZE}"),
    # 2.1 spelt it "capacty".
    "total": (rf"{_SIZE} total capacity", rf"total capaci?ty of {_SIZE}", rf"Device limit +: {_SIZE}"),
    "free": (rf"{_SIZE} (?:is )?free", rf"Free \(according to CUDA\): {_SIZE}"),
    "in_use": (rf"{_SIZE} (?:already allocated|is allocated by PyTorch)", rf"Currently allocated +: {_SIZE}"),
    "reserved": (rf"{_SIZE} reserved in total",),
    "limit": (rf"{_SIZE} allowed;", rf"memory fraction\)\s+: {_SIZE}"),
    "own": (rf"this process has {_SIZE} memory in use",),
}
_TORCH_UNUSED = (rf"{_SIZE} is reserved by PyTorch but unallocated", rf"{_SIZE} cached\)")
_TORCH_HOST = r"DefaultCPUAllocator: (?:can't allocate|not enough) memory: you tried to allocate (\d+) bytes"
_TENSORFLOW = r"OOM when allocating (?:temporary )?tensor (?:with|of) shape ?\[([\d, ]*)\](?: and type (\w+))?(.*)"
_HOST_ALLOCATOR = r"(?:by|with) allocator \w*(?:cpu|host)"
_ITEM_SIZES = {"bool": 1, "half": 2, "float": 4, "double": 8}
_XLA = (rf"Out of memory while trying to allocate {_SIZE}", r"Failed to allocate request for [\d.]+\w+ \((\d+)(B)\)")
_XLA_HOST = (rf"Out of memory allocating {_SIZE}",)
_IN_POOL = r"Dst tensor is not initialized|failed to allocate memory\s+(?:\[Op:|\[\[)"
_OUTSIDE_POOL = (
    r"CUDA (?:runtime )?error(?: \(2\))? ?: out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|(?:CUBLAS|CUSOLVER|CUSPARSE)_STATUS_ALLOC_FAILED|CUDNN_STATUS_\w*(?:ALLOC|DEVICE_ALLOCATION)_FAILED"
    r"|CUFFT_ALLOC_FAILED"
)
_DISGUISES = (
    r"(?:CUBLAS|CUDNN|CUSOLVER)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR)|Failed to get convolution algorithm"
    r"|DNN library initialization failed|Unable to find a valid cuDNN algorithm|Blas \w+ launch failed"
    r"|[Ff]ailed to create cublas handle|without BLAS support|No (?:BLAS|Blas) support (?:for|in) stream"
    r"|Failed to initialize BLAS support|No algorithm worked!|unable to find an engine to execute this computation"
)


def read(text: str, raised_by: str | None = None) -> Failure | None:
    """`raised_by` is the framework whose class the error has, since XLA's and CUDA's words are shared."""
    if re.search(_TORCH, text):
        return _torch(text)
    if match := re.search(_TORCH_HOST, text):
        return Failure("torch", HOST, int(match[1]))
    if match := re.search(_TENSORFLOW, text):
        return _tensorflow(*match.groups())
    if asked := _size(text, _XLA):
        return Failure(raised_by or "jax", HOST if re.search(_HOST_ALLOCATOR, text) else None, asked)
    if asked := _size(text, _XLA_HOST):
        return Failure(raised_by or "jax", HOST, asked)
    if match := re.search(_IN_POOL, text):
        return Failure("tensorflow", disguise=match[0] if match[0].startswith("Dst") else None)
    if re.search(_OUTSIDE_POOL, text):
        return Failure(raised_by, is_outside_pool=True)
    if match := re.search(_DISGUISES, text):
        return Failure(raised_by, is_outside_pool=True, disguise=match[0])
    return None


def _size(text: str, patterns: tuple[str, ...]) -> int | None:
    for pattern in patterns:
        if match := re.search(pattern, text):
            return round(float(match[1]) * (1 << 10 * ("KMGTPE".find(match[2][0]) + 1)))
    return None


def _torch(text: str) -> Failure:
    ordinal = re.search(r"(?:GPU|Allocation on device) (\d+)", text)
    sizes: dict[str, Any] = {name: _size(text, patterns) for name, patterns in _TORCH_FIGURES.items()}
    if (sizes["own"] or 0) > 2**60:  # where the driver has no size for a process, as on WSL, it prints 2**64 bytes
        sizes["own"] = None
    device = f"cuda:{ordinal[1]}" if ordinal else None
    failure = Failure("torch", device, is_old_format="already allocated" in text, **sizes)
    unused = _size(text, _TORCH_UNUSED)
    return failure if unused is None or failure.in_use is None else replace(failure, reserved=failure.in_use + unused)


def _tensorflow(shape: str, dtype: str | None, rest: str) -> Failure:
    bits = re.search(r"\d+", dtype or "")
    item = _ITEM_SIZES.get(dtype or "", int(bits[0]) // 8 if bits else None)
    asked = math.prod(map(int, re.findall(r"\d+", shape))) * item if item else None
    # Its GPU:N is not CUDA's N after `set_visible_devices`, so the device is left to be found.
    is_host = re.search(f"device:CPU|{_HOST_ALLOCATOR}", rest)
    return Failure("tensorflow", HOST if is_host else None, asked)
