"""The GPUs that CUDA does see: which ones, and how full."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import count, listing, size
from ipygpu.doctor.rules import platforms
from ipygpu.facts import Facts
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.fixes import target_name
from ipygpu.nvidia.libraries import stem_of
from ipygpu.nvidia.probe import Device, GpuProcess

_NEARLY_FULL = 0.9
_EXCLUSIVE_MODES, _PROHIBITED_MODE = (1, 3), 2
_SMALL = 4 * 2**30


def visible_cards(facts: Facts) -> list[Device]:
    """NVML's readings for CUDA's devices. The two order them differently, so they are joined by UUID."""
    return [card for gpu in facts.gpus for card in facts.cards if card.uuid and card.uuid == gpu.uuid]


def _entries(value: str) -> list[str]:
    return [entry.strip() for entry in value.split(",") if entry.strip()]


def missing_device(facts: Facts) -> Iterator[Finding]:
    value, seen = facts.now.get("CUDA_VISIBLE_DEVICES", ""), len(facts.gpus)
    entries = _entries(value)
    if 0 < seen < len(entries) and entries[seen] != "-1" and "MIG-" not in value:
        yield Finding(
            "device-not-found",
            "warning",
            f"CUDA_VISIBLE_DEVICES names a GPU that is not here, so CUDA sees only {seen} of {len(entries)}.",
            (
                Evidence("value", repr(value)),
                Evidence("stops at", repr(entries[seen])),
                Evidence("present", count(len(facts.cards), "GPU")),
            ),
            Fix(
                "List only GPUs that exist:",
                (fixes.set_variable(facts, "CUDA_VISIBLE_DEVICES", ",".join(entries[:seen])),),
            ),
        )


def terminal_selection(facts: Facts) -> Iterator[Finding]:
    in_terminal = facts.variables.get("shell", {}).get("CUDA_VISIBLE_DEVICES", "")
    selected = _selected(in_terminal, facts.gpus)
    # A value that selects no GPU is not one to copy.
    if "CUDA_VISIBLE_DEVICES" not in facts.now and 0 < len(selected) < len(facts.gpus):
        target = target_name(facts)
        yield Finding(
            "devices-differ",
            "warning",
            f"Your terminal is limited to some of the GPUs, and {target} will use any of the {len(facts.gpus)}.",
            (Evidence("your terminal", f"CUDA_VISIBLE_DEVICES={in_terminal}"), Evidence(target, "not set")),
            Fix(
                "To use the same ones, set this before the framework is used:",
                (fixes.set_variable(facts, "CUDA_VISIBLE_DEVICES", ",".join(selected)),),
            ),
        )


def _selected(value: str, gpus: tuple[Device, ...]) -> list[str]:
    """The entries that take effect. CUDA stops at the first that names no GPU, and refuses a list with a repeat."""
    selected: list[str] = []
    for entry in _entries(value):
        is_index = entry.isdecimal() and int(entry) < len(gpus)
        is_uuid = entry.startswith("GPU-") and sum((gpu.uuid or "").startswith(entry) for gpu in gpus) == 1
        if not (is_index or is_uuid or entry.startswith("MIG-")):
            break
        selected.append(entry)
    return selected if len(set(selected)) == len(selected) else []


def _held_by_others(facts: Facts, card: Device) -> int | None:
    """None where the share of a target that has started CUDA can't be told apart."""
    own = [process.memory_used for process in card.processes if process.pid == facts.target.pid]
    has_driver = any(stem_of(path) == "cuda" for path in facts.mapped)
    progresses = (install.progress for install in facts.installs.values())
    is_running = facts.target.kind == "pid" or any(progress.reached("running") for progress in progresses)
    if card.memory_used is None or None in own or (has_driver and is_running and not own):
        return None
    return card.memory_used - sum(filter(None, own))


def nearly_full(facts: Facts) -> Iterator[Finding]:
    cards = [card for card in visible_cards(facts) if card.memory_total]
    full = [card for card in cards if (_held_by_others(facts, card) or 0) > _NEARLY_FULL * (card.memory_total or 0)]
    if not full:
        return
    full.sort(key=facts.cards.index)
    default = visible_cards(facts)[0]  # work goes to the first one unless it is told otherwise
    evidence = [_usage(facts, card) for card in full]
    others = [process for card in full for process in card.processes if process.pid != facts.target.pid]
    evidence += _holders(others)
    if len(facts.cards) > 1:
        evidence.append(Evidence("numbers", "as in nvidia-smi. CUDA's own may differ."))
    can_pick = any(card not in (default, *full) and _takes_a_job(card) for card in cards)
    yield Finding(
        "gpu-nearly-full",
        "warning" if default in full else "info",
        _which_are_full(facts, full, default),
        tuple(evidence),
        _pick_another(facts) if can_pick else _make_room(facts),
    )


def _usage(facts: Facts, card: Device) -> Evidence:
    name, used = card.name or "GPU", f"{size(card.memory_used or 0)} of {size(card.memory_total or 0)} used"
    if len(facts.cards) == 1:
        return Evidence(name, used)
    return Evidence(f"GPU {facts.cards.index(card)}", f"{name}, {used}")


def _which_are_full(facts: Facts, full: list[Device], default: Device) -> str:
    visible = len(visible_cards(facts))
    if visible == 1:
        return "The GPU is nearly full before you start."
    verb, noun = ("is", "GPU") if len(full) == 1 else ("are", "GPUs")
    numbers = listing(str(facts.cards.index(card)) for card in full)
    return (
        f"{len(full)} of {visible} GPUs {verb} nearly full before you start: {noun} {numbers}. "
        f"The default, GPU {facts.cards.index(default)}, {'is' if default in full else 'is not'} "
        f"{'that one' if len(full) == 1 else 'one of them'}."
    )


def _takes_a_job(card: Device) -> bool:
    if card.compute_mode in _EXCLUSIVE_MODES:
        return not card.processes
    return card.compute_mode != _PROHIBITED_MODE and card.memory_used is not None


def _pick_another(facts: Facts) -> Fix:
    if not facts.target.is_kernel:
        return Fix("Start the program with CUDA_VISIBLE_DEVICES set to the GPU that this prints:", ("ipygpu pick",))
    has_started = any(install.progress.reached("listed") for install in facts.installs.values())
    if has_started or facts.target.kind == "pid":
        text = "To move to the freest GPU, restart the kernel, and run this in its first cell:"
    else:
        text = "To move to the freest GPU, run this before anything uses one:"
    return Fix(text, ("%load_ext ipygpu", "%gpupick"))


def _make_room(facts: Facts) -> Fix:
    text = "Shut down idle notebooks, which keep their memory until then."
    if platforms.on_windows_pc(facts):
        text += " Games and browsers take GPU memory too."
    return Fix(text)


def _holders(processes: list[GpuProcess]) -> list[Evidence]:
    """Windows gives no sizes, and lists most of its desktop too. So of those with no size, only jobs are shown."""
    shown = [process for process in processes if process.memory_used or process.is_job]
    evidence = []
    for process in sorted(shown, key=lambda process: -(process.memory_used or 0))[:4]:
        name = process.name or str(process.pid)
        if process.memory_used:
            evidence.append(Evidence("held by", f"{name}, {size(process.memory_used)}"))
        else:
            evidence.append(Evidence("in use by", name))
    return evidence


def small(facts: Facts) -> Iterator[Finding]:
    largest = max((card.memory_total or 0 for card in visible_cards(facts)), default=0)
    if 0 < largest < _SMALL * 0.95:  # a card sold as 4 GiB reports a little less
        yield Finding(
            "gpu-small",
            "info",
            f"The GPU has only {size(largest)} of memory.",
            (Evidence("effect", "larger models run out, and host RAM can't be added to it"),),
            Fix("Use small batches and mixed precision."),
        )
