"""How to lower a peak, chosen by the role that dominates it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.display.words import capitalised, percent, size
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.allocations import Phase, Remedy
from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.peak.model import Peak, Role

_LEAST_SHARE = 0.3
"""Of the peak, for a role to dominate it."""
_LEAST_SAVING = 0.1
_LEAST_BYTES = 16 * MIB

Split = Mapping[Role, int]


class _Option(NamedTuple):
    key: Remedy
    name: str
    saving: int
    text: str
    """For a framework that has no words of its own."""

    @property
    def promise(self) -> str:
        return f"{capitalised(self.name)} would save about {size(self.saving)}."


def advise(peak: Peak) -> Finding | None:
    """None unless one role dominates, and something would save a good part of the peak."""
    ranked = peak.largest_roles()
    if not ranked:
        return None
    # Training has as many gradients as weights, and whatever makes the weights smaller does the same for them.
    role: Role = "weights" if ranked[0][0] == "gradients" else ranked[0][0]
    if role == "temporaries" and len(ranked) > 1:
        role = ranked[1][0]
    if role not in _ADVISORS or peak.roles.get(role, 0) < _LEAST_SHARE * peak.bytes:
        return None
    code, advisor = _ADVISORS[role]
    least = max(_LEAST_BYTES, _LEAST_SAVING * peak.bytes)
    options = sorted((option for option in advisor(peak) if option.saving >= least), key=lambda option: -option.saving)
    if not options:
        return None
    best, held = options[0], peak.roles[role]
    verb = "takes" if role == "optimizer state" else "take"
    share = percent(held / peak.bytes)
    title = f"{capitalised(role)} {verb} {size(held)}, which is {share} of the peak. {best.promise}"
    how = _own_words(peak.framework)
    others = tuple(
        Evidence("another way", f"{option.promise} {how.get(option.key, option.text)}") for option in options[1:]
    )
    return Finding(code, "info", title, others, Fix(how.get(best.key, best.text)), peak.framework)


def _own_words(name: str | None) -> Mapping[Remedy, str]:
    framework = frameworks.registered().get(name or "")
    allocations = framework.allocations() if framework else None
    return allocations.remedies() if allocations else {}


def _saving(peak: Peak, saved: Callable[[Phase | None, Split], float]) -> int:
    """How far the peak falls if each phase's highest moment falls by what `saved` gives for it."""
    moments: list[tuple[Phase | None, Split]] = list(peak.workload.phases.items())
    if all(sum(split.values()) < peak.bytes for _, split in moments):
        moments.append((None, peak.roles))
    return int(peak.bytes - max(sum(split.values()) - saved(phase, split) for phase, split in moments))


def _for_activations(peak: Peak) -> Iterator[_Option]:
    work = peak.workload
    gradients = max(split.get("gradients", 0) for split in (peak.roles, *work.phases.values()))

    def by_halving(phase: Phase | None, split: Split) -> float:
        if phase in ("optimizer", "loading"):
            return 0
        batch = min(work.step_activations, split.get("activations", 0)) + split.get("temporaries", 0)
        # The first half's gradients are there throughout the second.
        return batch / 2 - (gradients - split.get("gradients", 0))

    def by_dropping(part: int) -> int:
        def saved(phase: Phase | None, split: Split) -> int:
            is_in_a_pass = phase not in ("optimizer", "loading")
            return min(part, split.get("activations", 0) + split.get("temporaries", 0)) if is_in_a_pass else 0

        return _saving(peak, saved)

    if work.step_activations:
        yield _Option(
            "accumulation",
            "gradient accumulation",
            _saving(peak, by_halving),
            "Halve the batch, and add up the gradients of two batches before each of the optimizer's steps.",
        )
    if len(work.blocks) > 1:
        yield _Option(
            "checkpointing",
            "checkpointing",
            by_dropping(sum(work.blocks) - max(work.blocks)),
            "Checkpoint the model's repeated blocks. Each then runs twice in a step.",
        )
    yield _Option(
        "fused attention",
        "fused attention",
        by_dropping(work.attention_scores),
        "Use a fused attention kernel, which does not store the attention scores.",
    )


def _for_optimizer_state(peak: Peak) -> Iterator[_Option]:
    # Less than this is not Adam's two numbers for each weight, and so is light already.
    if peak.roles["optimizer state"] >= 1.5 * max(peak.roles.get("gradients", 0), 1):
        yield _Option(
            "optimizer",
            "a lighter optimizer",
            _saving(peak, _state_and_its_temporaries),
            "Use Adafactor, or SGD without momentum, which keep almost no state. Tune the learning rate again.",
        )


def _state_and_its_temporaries(phase: Phase | None, split: Split) -> int:
    return split.get("optimizer state", 0) + (split.get("temporaries", 0) if phase == "optimizer" else 0)


def _for_weights(peak: Peak) -> Iterator[_Option]:
    share = peak.workload.float32_weights / peak.roles["weights"]
    text = "Keep the weights in bfloat16, or in float16 on a GPU before Ampere. Then check the model's accuracy."
    saving = _saving(peak, lambda _, split: share * (split.get("weights", 0) + split.get("gradients", 0)) / 2)
    yield _Option("precision", "half precision", saving, text)


_ADVISORS: dict[Role, tuple[str, Callable[[Peak], Iterator[_Option]]]] = {
    "activations": ("activations-dominate", _for_activations),
    "optimizer state": ("optimizer-state-dominates", _for_optimizer_state),
    "weights": ("weights-dominate", _for_weights),
}
