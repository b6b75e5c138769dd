"""Faults that only PyTorch has."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import listing, size
from ipygpu.facts import Facts
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import machine

_LITTLE_SHARED_MEMORY = 512 * 2**20


def shared_memory(facts: Facts) -> Iterator[Finding]:
    available = facts.host.shm_size
    if "torch" not in facts.installs or available is None or available >= _LITTLE_SHARED_MEMORY:
        return
    if facts.on("kubernetes"):
        how = "mount an emptyDir with medium: Memory at /dev/shm"
    elif facts.on("docker"):
        how = "start the container with --shm-size=8g"
    else:
        how = "ask your administrator to make it larger"
    yield Finding(
        "shared-memory-small",
        "info",
        f"/dev/shm holds only {size(available)}.",
        (Evidence("effect", "DataLoader workers pass batches through it, and die with a bus error when it is full"),),
        Fix(f"Use num_workers=0, or {how}."),
        "torch",
    )


def model_on_cpu(facts: Facts) -> Iterator[Finding]:
    install = facts.installs.get("torch")
    if install is None or not (names := install.progress.models_on_cpu):
        return
    sees_gpu = bool(facts.gpus) and install.progress.gpus != 0
    if not (install.build.has_cuda and sees_gpu and install.has_required_libraries):
        return
    if machine.suits(facts, install.build):
        models = listing(f"`{name}`" for name in names)
        subject = f"The model {models} is" if len(names) == 1 else f"The models {models} are"
        yield Finding(
            "model-on-cpu",
            "info",
            f"{subject} on the CPU, although a GPU is ready.",
            (Evidence("effect", "PyTorch runs a model where its weights are, and never moves them by itself"),),
            Fix("To use the GPU, move the model, and each batch too:", tuple(f"{name}.to('cuda')" for name in names)),
            "torch",
        )
