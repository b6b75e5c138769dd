"""Plays an allocator's history, to find its peak and what was alive then."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from ipygpu.frameworks.base.allocations import Allocation, Frame, History, Phase
from ipygpu.gpumem.peak.model import MAIN_ROLES, ROLES, Layer, Line, Moment, Peak, Role, Workload
from ipygpu.gpumem.peak.roles import Classifier, Sightings

_MOMENTS = 400
_INSIDE_BLOCK = re.compile(r"(.*?\[\d+\])(.*)", re.DOTALL)

Live = Sequence[tuple[Allocation, Role]]


def highest_allocated(history: History) -> int:
    """The peak as the allocator counts it, which is with its rounding."""
    changes = [0] * (history.events + 1)
    for allocation in history.allocations:
        size = allocation.size + allocation.rounding
        changes[allocation.start + 1] += size
        if allocation.end is not None:
            changes[allocation.end + 1] -= size
    return max(accumulate(changes))


def explain(history: History, sightings: Sightings | None = None) -> Peak:
    sightings = sightings or Sightings()
    roles = list(map(Classifier(history, sightings).role, history.allocations))
    # A level is the memory in use before the event of the same number. The last is that after them all.
    changes = {role: [0] * (history.events + 1) for role in ROLES if role in roles}
    for allocation, role in zip(history.allocations, roles, strict=True):
        changes[role][allocation.start + 1] += allocation.size
        if allocation.end is not None:
            changes[role][allocation.end + 1] -= allocation.size
    levels = {role: list(accumulate(steps)) for role, steps in changes.items()}
    totals = list(map(sum, zip(*levels.values(), strict=True))) or [0] * (history.events + 1)

    def split(level: int) -> dict[Role, int]:
        return {role: sizes[level] for role, sizes in levels.items()}

    # Of equal peaks, the last has the fewest allocations that are older than the history.
    top = max(reversed(range(len(totals))), key=totals.__getitem__)
    live = [
        (allocation, role)
        for allocation, role in zip(history.allocations, roles, strict=True)
        if allocation.start < top and (allocation.end is None or allocation.end >= top)
    ]
    phases = {phase: split(level) for phase, level in _highest_levels(history, totals).items()}
    seconds = (history.times[-1] - history.times[0]) / 1e6 if history.times else 0
    return Peak(
        history.device,
        history.framework,
        dict.fromkeys(MAIN_ROLES, 0) | _nonzero(split(top)),
        is_exact=history.is_whole and history.events > 0,
        rounding=highest_allocated(history) - totals[top],
        lines=_lines(live),
        layers=_layers(live),
        moments=tuple(Moment(position, split(level)) for position, level in _charted_levels(history, totals, top)),
        seconds=seconds if seconds > 0 else None,
        workload=_workload(history, sightings, live, phases),
    )


def _nonzero(roles: Mapping[Role, int]) -> dict[Role, int]:
    return {role: size for role, size in roles.items() if size}


def _highest_levels(history: History, totals: Sequence[int]) -> dict[Phase, int]:
    highest: dict[Phase, int] = {}
    for allocation in history.allocations:
        if allocation.origin and allocation.start >= 0:
            phase, level = allocation.origin.phase, allocation.start + 1
            if totals[level] >= totals[highest.setdefault(phase, level)]:
                highest[phase] = level
    return highest


def _charted_levels(history: History, totals: Sequence[int], top: int) -> list[tuple[float, int]]:
    """Each slice of time gives its highest level, so that no spike is lost, and its last, which lasts to the next."""
    if not history.events:
        return []
    times = history.times if history.times and history.times[-1] > history.times[0] else range(history.events)
    first, length = times[0], times[-1] - times[0] or 1
    highest, last = {0: 0}, {}
    current = 0
    for level, time in enumerate(times, 1):
        current = max(current, min(_MOMENTS - 1, int((time - first) * _MOMENTS / length)))
        if level == top or totals[level] > totals[highest.setdefault(current, level)]:
            highest[current] = level
        last[current] = level
    chosen = []
    for part, level in highest.items():
        chosen.append((part / _MOMENTS, level))
        if part + 1 not in highest:
            chosen.append(((part + 1) / _MOMENTS, last[part]))
    return chosen


def _lines(live: Live) -> tuple[Line, ...]:
    sizes: Counter[Frame | None] = Counter()
    for allocation, _ in live:
        if allocation.origin:
            sizes[allocation.origin.frame] += allocation.size
    return tuple(Line(*frame, size) if frame else Line(None, None, None, size) for frame, size in sizes.most_common())


def _layers(live: Live) -> tuple[Layer, ...]:
    sizes: Counter[str] = Counter()
    for allocation, role in live:
        if allocation.origin and allocation.origin.layer and role != "other":
            sizes[allocation.origin.layer] += allocation.size
    return tuple(Layer(*layer) for layer in sizes.most_common())


def _workload(
    history: History, sightings: Sightings, live: Live, phases: Mapping[Phase, Mapping[Role, int]]
) -> Workload:
    step: list[Allocation] = []
    float32_weights = 0
    for allocation, role in live:
        use = sightings.use_of(allocation, history)
        if role == "weights" and (allocation.is_float32 or (use and use.dtype == "float32")):
            float32_weights += allocation.size
        elif role == "activations" and allocation.origin and (use is None or sightings.has_failed):
            step.append(allocation)
    # Without a backward pass, there is nothing to show that the activations were needed.
    if "backward" not in phases and not (sightings.has_failed or history.refused):
        step = []
    scores = _attention_scores(step, [allocation.size for allocation, role in live if role == "temporaries"])
    return Workload(sum(allocation.size for allocation in step), float32_weights, scores, _blocks(step), phases)


def _attention_scores(activations: Sequence[Allocation], temporaries: Iterable[int]) -> int:
    """A softmax's result, and what is as large: that result after dropout, and its gradients."""
    made = [(allocation.origin, allocation.size) for allocation in activations if allocation.origin]
    scores = {(origin.layer or "", size) for origin, size in made if origin.is_attention}
    in_layers = [(origin.layer or "", size) for origin, size in made]
    kept = [size for layer, size in in_layers if (layer, size) in scores or (layer.rpartition(".")[0], size) in scores]
    sizes = set(kept)
    return sum(kept) + sum(size for size in temporaries if size in sizes)


def _blocks(activations: Iterable[Allocation]) -> tuple[int, ...]:
    """Checkpointing keeps each block's input, so it saves nothing on a block that is a single layer."""
    sizes: Counter[str] = Counter()
    with_parts = set()
    for allocation in activations:
        origin = allocation.origin
        if origin and origin.is_checkpointed:
            return ()
        if origin and origin.layer and (match := _INSIDE_BLOCK.fullmatch(origin.layer)):
            sizes[match[1]] += allocation.size
            if match[2]:
                with_parts.add(match[1])
    return tuple(size for block, size in sizes.items() if block in with_parts)
