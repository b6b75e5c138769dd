"""The driver's own answer. It comes from a child, because starting CUDA is one-way and can hang or crash."""

from __future__ import annotations

import sys
from typing import Any, Literal

from ipygpu.doctor.catalog import LIBCUDA, NVML, stem_of
from ipygpu.doctor.facts.subjects import Subject
from ipygpu.doctor.model import Device, DriverAnswer, GpuProcess
from ipygpu.doctor.probes import script
from ipygpu.system.children import Children, records

Interface = Literal["nvml", "cuda"]
LIBRARY = {"nvml": NVML, "cuda": LIBCUDA}
_ON_WINDOWS = {"nvml": "nvml.dll", "cuda": "nvcuda.dll"}


def ask(interface: Interface, subject: Subject, children: Children, timeout: float, path: str = "") -> DriverAnswer:
    name = (_ON_WINDOWS if sys.platform == "win32" else LIBRARY)[interface]
    mapped = next((file for file in subject.mapped if stem_of(file) == stem_of(LIBRARY[interface])), None)
    argv = [subject.python, "-I", "-S", "-B", script("ask_driver"), interface, path or mapped or name]
    outcome = children.run(argv, env=subject.env, cwd=subject.target.cwd, timeout=timeout)
    answer = records(outcome.stdout)
    if not answer:
        raise LookupError(f"{'NVML' if interface == 'nvml' else 'cuInit'} {outcome.failure or 'gave no answer'}")
    cuda = answer.pop("cuda", None)
    devices = tuple(map(_device, answer.pop("devices", ())))
    return DriverAnswer(**answer, cuda=(cuda // 1000, cuda % 1000 // 10) if cuda else None, devices=devices)


def _device(answer: dict[str, Any]) -> Device:
    processes = tuple(GpuProcess(**process) for process in answer.pop("processes", ()))
    return Device(**answer, processes=processes)
