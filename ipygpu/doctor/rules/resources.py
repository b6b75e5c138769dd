"""CPU and host memory, where they would starve a GPU. These never stop it, so they are notes."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import count, listing, size
from ipygpu.doctor.rules import advice
from ipygpu.facts import Facts
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import THREAD_VARIABLES, version_of

_LITTLE_RAM = 2 * 2**30
_LITTLE_SHM = 512 * 2**20


def threads(facts: Facts) -> Iterator[Finding]:
    usable = facts.host.usable_cpus
    if not (usable and facts.installs):
        return
    asked = {name: number[0] for name in THREAD_VARIABLES if (number := version_of(facts.now.get(name)))}
    most = max(asked.values(), default=facts.host.cpus or 0)
    pinned = [name for name, number in asked.items() if number == 1]
    if most > usable:
        source = listing(name for name, number in asked.items() if number == most) or "the machine's CPU count"
        yield Finding(
            "threads-oversubscribed",
            "info",
            f"Thread pools may be sized for {most} CPUs, and this process may use {usable}.",
            (f"from: {source}", "effect: threads wait for each other, and the GPU waits for its input"),
            Fix(
                "Set this before the framework is imported:",
                (advice.set_variable(facts, "OMP_NUM_THREADS", str(usable)),),
            ),
        )
    elif pinned and usable > 2:
        yield Finding(
            "threads-pinned",
            "info",
            f"Work on the CPU is held to one thread, with {count(usable, 'CPU')} to use.",
            tuple(f"set: {name}=1" for name in pinned),
            Fix(
                "If the GPU waits for its input, raise it:",
                tuple(advice.set_variable(facts, name, str(usable)) for name in pinned),
            ),
        )


def memory(facts: Facts) -> Iterator[Finding]:
    available, shm = facts.host.memory_available, facts.host.shm_size
    if facts.installs and available is not None and available < _LITTLE_RAM:
        yield Finding(
            "host-memory-low",
            "info",
            f"Only {size(available)} of host RAM is left.",
            ("effect: loading CUDA takes a gigabyte or more, and a kernel that runs out is killed with no message",),
            Fix("Shut down other notebooks, or ask for more memory."),
        )
    if "torch" in facts.installs and shm is not None and shm < _LITTLE_SHM:
        how = (
            "mount an emptyDir with medium: Memory there"
            if facts.on("kubernetes")
            else "start the container with --shm-size=8g"
        )
        yield Finding(
            "shared-memory-small",
            "info",
            f"/dev/shm holds only {size(shm)}.",
            ("effect: DataLoader workers pass batches through it, and die with a bus error when it is full",),
            Fix(f"Use num_workers=0, or {how}."),
            "torch",
        )
