"""The GPUs that CUDA does see: which ones, and how full."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import count, size
from ipygpu.doctor.rules import advice
from ipygpu.doctor.rules.advice import subject
from ipygpu.facts import Facts
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import version_of
from ipygpu.nvidia.probe import Device

_NEARLY_FULL = 0.9
_SMALL = 4 * 2**30
_TENSORFLOW_MULTIPROCESSORS = 8


def visible_cards(facts: Facts) -> list[Device]:
    """NVML's readings for CUDA's devices. The two order them differently, so they are joined by UUID."""
    return [card for gpu in facts.gpus for card in facts.cards if card.uuid and card.uuid == gpu.uuid]


def held_by_others(facts: Facts, card: Device) -> int | None:
    """None where the share of a target that has started CUDA can't be told apart."""
    own = [process.memory_used for process in card.processes if process.pid == facts.target.pid]
    has_started = any("libcuda.so" in path for path in facts.mapped)
    if card.memory_used is None or None in own or (has_started and not own and _is_running(facts)):
        return None
    return card.memory_used - sum(filter(None, own))


def _is_running(facts: Facts) -> bool:
    return facts.target.kind == "pid" or any(it.progress.reached("running") for it in facts.installs.values())


def selection(facts: Facts) -> Iterator[Finding]:
    value, seen = facts.now.get("CUDA_VISIBLE_DEVICES"), len(facts.gpus)
    entries = [entry.strip() for entry in (value or "").split(",") if entry.strip()]
    if 0 < seen < len(entries) and entries[seen] != "-1" and "MIG-" not in (value or ""):
        yield Finding(
            "device-not-found",
            "warning",
            f"CUDA_VISIBLE_DEVICES names a GPU that is not here, so CUDA sees only {seen} of {len(entries)}.",
            (
                f"value: {value!r}",
                f"stops at: {entries[seen]!r}",
                f"present: {count(len(facts.cards), 'GPU')}",
            ),
            Fix(
                "List only GPUs that exist:",
                (advice.set_variable(facts, "CUDA_VISIBLE_DEVICES", ",".join(entries[:seen])),),
            ),
        )
    in_terminal = facts.variables.get("shell", {}).get("CUDA_VISIBLE_DEVICES")
    if value is None and in_terminal and len(in_terminal.split(",")) < seen:
        yield Finding(
            "devices-differ",
            "warning",
            f"Your terminal is limited to some of the GPUs, and {subject(facts)} will use any of the {seen}.",
            (f"your terminal: CUDA_VISIBLE_DEVICES={in_terminal}", f"{subject(facts)}: not set"),
            Fix(
                "To use the same ones, set this before the framework is used:",
                (advice.set_variable(facts, "CUDA_VISIBLE_DEVICES", in_terminal),),
            ),
        )


def ignored(facts: Facts) -> Iterator[Finding]:
    install = facts.installs.get("tensorflow")
    sizes = [gpu.multiprocessors for gpu in facts.gpus if gpu.multiprocessors]
    if not (install and install.build.has_cuda and sizes):
        return
    # Unless told otherwise, TensorFlow lowers its bar to the largest GPU, so that one always counts.
    setting = version_of(facts.now.get("TF_MIN_GPU_MULTIPROCESSOR_COUNT"))
    minimum = setting[0] if setting else min(_TENSORFLOW_MULTIPROCESSORS, max(sizes))
    small = [gpu for gpu in facts.gpus if gpu.multiprocessors and gpu.multiprocessors < minimum]
    if small:
        yield Finding(
            "gpu-ignored",
            "error" if len(small) == len(facts.gpus) else "warning",
            f"TensorFlow ignores {count(len(small), 'GPU')} with fewer than {minimum} multiprocessors.",
            tuple(f"ignored: {gpu.name}, which has {gpu.multiprocessors}" for gpu in small),
            Fix(
                "To use it anyway, set this before TensorFlow is used:",
                (advice.set_variable(facts, "TF_MIN_GPU_MULTIPROCESSOR_COUNT", str(min(sizes))),),
            ),
            "tensorflow",
        )


def memory(facts: Facts) -> Iterator[Finding]:
    cards = [card for card in visible_cards(facts) if card.memory_total]
    full = [card for card in cards if (held_by_others(facts, card) or 0) > _NEARLY_FULL * (card.memory_total or 0)]
    if full:
        holders = sorted(
            (it for card in full for it in card.processes if it.pid != facts.target.pid),
            key=lambda it: -(it.memory_used or 0),
        )
        which = (
            "The GPU is" if len(cards) == 1 else f"{len(full)} of {len(cards)} GPUs {'is' if len(full) == 1 else 'are'}"
        )
        yield Finding(
            "gpu-nearly-full",
            "warning" if cards[0] in full else "info",  # work goes to the first one unless it is told otherwise
            f"{which} nearly full before you start.",
            (
                *(
                    f"{card.name}: {size(card.memory_used or 0)} of {size(card.memory_total or 0)} used"
                    for card in full
                ),
                *(
                    f"held by: process {it.pid}" + (f", {size(it.memory_used)}" if it.memory_used else "")
                    for it in holders[:4]
                ),
            ),
            Fix("Shut down idle notebooks, which keep their memory until then, or choose another GPU."),
        )
    largest = max((card.memory_total or 0 for card in cards), default=0)
    if 0 < largest < _SMALL * 0.95:  # a card sold as 4 GiB reports a little less
        yield Finding(
            "gpu-small",
            "info",
            f"The GPU has only {size(largest)} of memory.",
            ("effect: larger models run out, and host RAM can't be added to it",),
            Fix("Use small batches and mixed precision."),
        )
