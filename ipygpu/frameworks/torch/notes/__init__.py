"""Notes under PyTorch's everyday errors. The rest of this folder is imported only once a message has matched."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ipygpu.system import exceptions
from ipygpu.system.introspection import peek

if TYPE_CHECKING:
    from ipygpu.findings import Finding

_FAULT = r"CUDA error: (device-side assert triggered|an illegal memory access)"
_FORK = (
    r"Cannot re-initialize CUDA in forked subprocess|CUDA has been initialized before the `notebook_launcher`"
    r"|can't create new processes if CUDA is already initialized"
)
_NOT_INITIALISED = r"CUDA error: initialization error"
_CHECKPOINT = r"deserialize object on CUDA device (\d+) but torch\.cuda\.device_count\(\) is ([1-9]\d*)"
_ORDINAL = r"CUDA error: invalid device ordinal|^Invalid device id$"
_NUMPY = r"can't convert (cuda:\d+) device type tensor to numpy"
_INDICES = r"indices should be either on cpu or on the same device as the indexed tensor \((cpu|cuda:\d+)\)"
_DEVICES = (
    r"(?:(?:be on|not at|have) the same device|must have its parameters and buffers on device).*cuda.*"
    r"|Input type \(torch\.(?:cuda\.\w+\) and \w+ type \(torch\.|\w+\) and \w+ type \(torch\.cuda\.)\w+\)"
    r"|Tensor for .{0,60} is on CPU.{0,120}to be on GPU"
)
_DTYPES = (
    r"(?:the same dtype|same dtype,|expected scalar type|dtypes match|Input type \(|RNN input dtype|expected dtype)"
    r".{0,200}(?:Half|BFloat16|float16).*"
)


def explain(error: BaseException) -> Finding | None:
    for link in exceptions.chain(error):
        message = exceptions.message_of(link)
        if finding := _about_cuda(link, message) or _about_tensors(link, message):
            return finding
    return None


def _about_cuda(error: BaseException, message: str) -> Finding | None:
    if not re.search("|".join((_FAULT, _FORK, _NOT_INITIALISED, _CHECKPOINT, _ORDINAL)), message):
        return None
    from ipygpu.frameworks.torch.notes import gpu_index, process

    if match := re.search(_FAULT, message):
        return process.gpu_fault(error, is_assert="assert" in match[1])
    if match := re.search(_CHECKPOINT, message):
        return gpu_index.in_checkpoint(int(match[1]), int(match[2]))
    if re.search(_ORDINAL, message):
        return gpu_index.in_code(error)
    return process.started_before_fork(error, is_stated=bool(re.search(_FORK, message)))


def _about_tensors(error: BaseException, message: str) -> Finding | None:
    # Half precision is no matter for this extension in a process that has put nothing on a GPU.
    dtypes = re.search(_DTYPES, message) if peek("torch.cuda", "_initialized") else None
    if not (dtypes or re.search("|".join((_NUMPY, _INDICES, _DEVICES)), message)):
        return None
    from ipygpu.frameworks.torch.notes import mismatches

    if match := re.search(_NUMPY, message):
        return mismatches.to_numpy(error, match[1])
    if match := re.search(_INDICES, message):
        return mismatches.index_elsewhere(error, match[1])
    if match := re.search(_DEVICES, message):
        return mismatches.two_devices(error, match[0])
    return mismatches.two_dtypes(error, dtypes[0]) if dtypes else None
