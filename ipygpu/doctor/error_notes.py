"""A short note for a cell that failed with a known GPU error. Until one matches, only `re` is used."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from ipygpu.system.exceptions import text_of

if TYPE_CHECKING:
    from ipygpu.display.page import Page


class _Symptom(NamedTuple):
    pattern: str
    framework: str | None = None
    codes: tuple[str, ...] = ()
    """The findings that can explain it. With none, any error can."""


_ARCHITECTURE = ("gpu-too-old", "gpu-too-new", "driver-too-old")
_COMPILER = ("xla-tools-missing", "env-not-activated", "path-not-inherited")
_SYMPTOMS = (
    _Symptom(r"CUPTI_ERROR_(INSUFFICIENT_PRIVILEGES|MULTIPLE_SUBSCRIBERS|VIRTUALIZED)", codes=("cupti-refused",)),
    _Symptom(
        r"no kernel image is available|CUDA_ERROR_(NO_BINARY_FOR_GPU|INVALID_PTX|UNSUPPORTED_PTX)",
        codes=_ARCHITECTURE,
    ),
    _Symptom(
        r"libdevice not found|Can't find libdevice|(find|launch|invoke).{0,40}ptxas|No PTX compilation provider",
        codes=_COMPILER,
    ),
    _Symptom(r"JIT compilation failed", "tensorflow", _COMPILER),
    _Symptom(r"Torch not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available", "torch"),
    _Symptom(r"on a CUDA device but torch\.cuda\.is_available\(\) is False|cuDNN version incompatibility", "torch"),
    _Symptom(
        r"Unable to initialize backend '(cuda|gpu)'|Unknown backend:? '?(cuda|gpu)|Backend '?cuda'? is not in",
        "jax",
    ),
    _Symptom(r"Unable to load cu\w+\. Is it installed|Outdated cu\w+ installation", "jax"),
    _Symptom(
        r"(?s)Could not satisfy (explicit )?device specification '[^']*GPU|GPU:\d.{0,40}unknown device",
        "tensorflow",
    ),
    _Symptom(r"DNN library (is not found|initialization failed)|Failed to get convolution algorithm"),
    _Symptom(r"CUDNN_STATUS_(SUBLIBRARY_\w+|VERSION_MISMATCH|NOT_INITIALIZED)|Loaded runtime CuDNN library"),
    _Symptom(
        r"lib(cu(?!rl|ps)|nv|nccl)\w*\.so[\w.*\[\]-]*"
        r"(: (cannot open|undefined symbol|version|file too short|invalid ELF)| not found)"
    ),
    _Symptom(r"undefined symbol: (nccl|cudnn|cublas|cusparse|cupti|cuda|__nvJitLink)"),
    _Symptom(r"driver version is insufficient|NVIDIA driver on your system is too old|Driver/library version mismatch"),
    _Symptom(
        r"CUDA (unknown error|driver initialization failed)|cudaGetDeviceCount"
        r"|failed call to cuInit|CUDA driver is a stub"
    ),
    _Symptom(
        r"CUDA_ERROR_(NO_DEVICE|UNKNOWN|SYSTEM_\w+|COMPAT_\w+|STUB_LIBRARY)"
        r"|no CUDA-capable device|invalid device ordinal"
    ),
    _Symptom(r"DataLoader worker .{0,60}Bus error|insufficient shared memory", "torch", ("shared-memory-small",)),
)


def explain(error: BaseException) -> Page | None:
    text = text_of(error)
    symptom = next((it for it in _SYMPTOMS if re.search(it.pattern, text)), None)
    return _diagnose(symptom, text) if symptom else None


def _diagnose(symptom: _Symptom, text: str) -> Page | None:
    from ipygpu.display.page import Mark, Page
    from ipygpu.doctor.checking import glance
    from ipygpu.doctor.rules import judge
    from ipygpu.doctor.rules.trials import cupti_refusal

    facts = glance(symptom.framework)
    findings = [*filter(None, [cupti_refusal(facts, None, text)]), *judge(facts).findings]
    if symptom.codes:
        causes = [finding for finding in findings if finding.code in symptom.codes]
    else:
        causes = [it for it in findings if it.severity == "error" or it.code in ("no-gpu", "device-not-found")]
    # A fault of a framework that is not in use is not the cause. One whose import failed is in the text.
    causes = [it for it in causes if it.framework in (None, symptom.framework, *facts.imported)] or (
        causes if re.search(r"\.so\b|undefined symbol", text) else []
    )
    headline = Mark("info", "ipygpu: the likely cause of this error. %gpucheck has the whole report.")
    return Page(headline, findings=(causes[0],)) if causes else None
