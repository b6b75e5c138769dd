"""PyTorch's out-of-memory errors."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.memory import HOST, Failure
from ipygpu.frameworks.base.out_of_memory import SIZE, OutOfMemoryReader, read_cuda_error, read_disguise, read_size

# Some releases cut the asynchronous allocator's message off after its first three words.
_GPU = r"(?m)CUDA out of memory\. Tried to allocate|Allocation on device.{0,9}would exceed|^Allocation on device ?$"
_CPU = r"DefaultCPUAllocator: (?:can't allocate|not enough) memory: you tried to allocate (\d+) bytes"
_PASSED_ON = r"(?:CUDA|cuDNN|cuFFT|cusolver) error: "
_DISGUISES = r"Unable to find a valid cuDNN algorithm|unable to find an engine to execute this computation"


class OldFormatFailure(Failure):
    """From a release before 2.1, which has no expandable segments."""


class TorchOutOfMemory(OutOfMemoryReader):
    def read_own_words(self, text: str) -> Failure | None:
        if re.search(_GPU, text):
            return _gpu_failure(text)
        if match := re.search(_CPU, text):
            return Failure("torch", HOST, int(match[1]))
        return None

    def read_shared_words(self, text: str) -> Failure | None:
        if re.search(_PASSED_ON, text) and (failure := read_cuda_error(text)):
            return failure
        return read_disguise(text, _DISGUISES)


def _gpu_failure(text: str) -> Failure:
    ordinal = re.search(r"(?:GPU|Allocation on device) (\d+)", text)
    in_use = read_size(
        text, rf"{SIZE} (?:already allocated|is allocated by PyTorch)", rf"Currently allocated +: {SIZE}"
    )
    reserved = read_size(text, rf"{SIZE} reserved in total")
    unused = read_size(text, rf"{SIZE} is reserved by PyTorch but unallocated", rf"{SIZE} cached\)")
    if unused is not None and in_use is not None:
        reserved = in_use + unused
    own = read_size(text, rf"this process has {SIZE} memory in use")
    if own and own > 2**60:  # where the driver has no size for a process, as on WSL, PyTorch prints 2**64 bytes
        own = None
    failure_class = OldFormatFailure if "already allocated" in text else Failure
    return failure_class(
        framework="torch",
        device=f"cuda:{ordinal[1]}" if ordinal else None,
        asked=read_size(text, rf"Tried to allocate {SIZE}", rf"Requested +: {SIZE}"),
        # 2.1 spelt it "capacty".
        total=read_size(text, rf"{SIZE} total capacity", rf"total capaci?ty of {SIZE}", rf"Device limit +: {SIZE}"),
        free=read_size(text, rf"{SIZE} (?:is )?free", rf"Free \(according to CUDA\): {SIZE}"),
        in_use=in_use,
        reserved=reserved,
        limit=read_size(text, rf"{SIZE} allowed;", rf"memory fraction\)\s+: {SIZE}"),
        own=own,
    )
