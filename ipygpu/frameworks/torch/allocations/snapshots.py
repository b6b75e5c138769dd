"""Reads what `torch.cuda.memory._snapshot()` gives: the blocks at its moment, and the events that led up to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ipygpu.frameworks.base.allocations import Allocation, History
from ipygpu.frameworks.torch.allocations import frees, saved
from ipygpu.frameworks.torch.allocations.layers import OUTSIDE, UNHOOKED
from ipygpu.frameworks.torch.allocations.rounding import SMALL, Boundaries
from ipygpu.frameworks.torch.allocations.stacks import Stacks

Entry = Mapping[str, Any]
is_snapshot = saved.is_snapshot
_CUBLAS_WORKSPACE = 8_519_680
"""Its size on GPUs before Hopper, which no tensor is likely to have."""


class _Pairs(NamedTuple):
    allocations: list[Allocation]
    """Those that the events mention."""
    latest: dict[int, Allocation]
    """The last of them at each address."""
    has_gaps: bool
    """An address was allocated twice in a row, or freed twice."""


def read(snapshot: Any, stacks: Stacks | None = None, *, has_layers: bool = False) -> list[History]:
    """Without `stacks`, the snapshot is from a file, and nothing is known of how it was recorded.

    `has_layers` says that each event's metadata is the name of the layer that was running.
    """
    if stacks is None:
        stacks = saved.SavedStacks()
        gpus = _by_gpu(saved.checked(snapshot))
        return [_saved_history(gpu, segments, trace, stacks) for gpu, segments, trace in gpus if segments or trace]
    return [_history(*gpu, stacks, has_layers) for gpu in _by_gpu(snapshot)]


def _by_gpu(snapshot: Entry) -> Iterator[tuple[int, Sequence[Entry], Sequence[Entry]]]:
    segments: defaultdict[int, list[Entry]] = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[segment.get("device", 0)].append(segment)
    traces = dict(enumerate(snapshot["device_traces"]))
    for device in sorted({*segments, *traces}):
        yield device, segments[device], traces.get(device, ())


def _saved_history(device: int, segments: Sequence[Entry], trace: Sequence[Entry], stacks: Stacks) -> History:
    """It is whole only if it begins with an empty allocator. A late start looks just like an overflow."""
    history = _history(device, segments, trace, stacks, False)
    has_older = any(allocation.start < 0 for allocation in history.allocations)
    actions = {entry["action"] for entry in trace}
    # `enabled="state"` keeps only the last event, and `skip_actions` can leave out all allocations or all frees.
    if "alloc" not in actions:
        is_usable = history.is_whole and len(trace) > 1
    elif actions.isdisjoint(("free_requested", "free_completed")):
        is_all_kept = not segments or len(history.allocations) == len(_live_blocks(segments))
        is_usable = history.is_whole and is_all_kept and (len(trace) > 1 or not has_older)
    else:
        is_usable = True
    if not is_usable:
        return replace(_history(device, segments, (), stacks, False), is_whole=False, refused=history.refused)
    # An expandable segment grows by other events, and in pieces.
    has_cache = "segment_map" not in actions and bool(_older_segment_ends(segments, trace))
    return replace(history, is_whole=history.is_whole and not has_older and not has_cache)


def _history(
    device: int, segments: Sequence[Entry], trace: Sequence[Entry], stacks: Stacks, has_layers: bool
) -> History:
    actions = {entry["action"] for entry in trace}
    # The allocator stops counting a block when it is asked to free it, though another stream may still be using it.
    free = "free_requested" if "free_requested" in actions else "free_completed"
    events = [entry for entry in trace if entry["action"] in ("alloc", free)]
    allocations, latest, has_gaps = _pair_up(events, stacks, has_layers)
    final_rounding = {}
    for address, block in _live_blocks(segments).items():
        size, frames = _request_of(block)
        allocation = latest.get(address)
        if allocation is None:
            allocation = Allocation(address, size, None)
            allocations.append(allocation)
        if allocation.end is None:  # or else another thread freed it while the snapshot was being taken
            final_rounding[allocation] = max(0, block["size"] - size)
            if frames and allocation.origin is None:
                allocation.origin = stacks.origin(frames)
    allocations.sort(key=lambda allocation: allocation.start)
    frees.note_phases(allocations, events, _refusals(trace, free), None if has_layers else stacks)
    _work_out_rounding(allocations, segments, trace, free)
    for allocation, rounding in final_rounding.items():
        allocation.rounding = rounding
        if allocation.size == _CUBLAS_WORKSPACE:
            allocation.known_as = "workspace"
    times = [entry["time_us"] for entry in events if "time_us" in entry]
    refused = next((entry["size"] for entry in reversed(trace) if entry["action"] == "oom"), None)
    times = times if len(times) == len(events) else []
    return History("torch", f"cuda:{device}", allocations, len(events), times, not has_gaps, refused)


def _pair_up(events: Sequence[Entry], stacks: Stacks, has_layers: bool) -> _Pairs:
    has_stacks = any(entry.get("frames") for entry in events if entry["action"] == "alloc")
    allocations: list[Allocation] = []
    latest: dict[int, Allocation] = {}
    has_gaps = False
    for number, entry in enumerate(events):
        address = entry["addr"]
        before = latest.get(address)
        if entry["action"] == "alloc":
            if before and before.end is None:
                before.end, has_gaps = number, True
            mark = entry.get("user_metadata") if has_layers else None
            layer = None if mark in (OUTSIDE, UNHOOKED) else mark
            origin = stacks.origin(entry.get("frames", ()), layer) if has_stacks else None
            latest[address] = Allocation(address, entry["size"], origin, number)
            allocations.append(latest[address])
        elif before is None:
            latest[address] = Allocation(address, entry["size"], None, end=number)
            allocations.append(latest[address])
        elif before.end is None:
            before.end = number
        else:
            has_gaps = True
    return _Pairs(allocations, latest, has_gaps)


def _refusals(trace: Sequence[Entry], free: str) -> Iterator[int]:
    number = 0
    for entry in trace:
        if entry["action"] == "oom":
            yield number
        elif entry["action"] in ("alloc", free):
            number += 1


def _live_blocks(segments: Sequence[Entry]) -> dict[int, Entry]:
    blocks = {}
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                blocks[address] = block
            address += block["size"]
    return blocks


def _request_of(block: Entry) -> tuple[int, Sequence[Entry]]:
    """Its size as requested, and its stack. Before PyTorch 2.1, a block had a history, with the latest first."""
    if history := block.get("history"):
        return history[0]["real_size"], history[0].get("frames", ())
    return block.get("requested_size", block["size"]), block.get("frames", ())


def _work_out_rounding(
    allocations: Sequence[Allocation], segments: Sequence[Entry], trace: Sequence[Entry], free: str
) -> None:
    older = [allocation for allocation in allocations if allocation.start < 0]
    # An expandable segment is always split, so nothing bounds its blocks.
    is_expandable = any(segment.get("is_expandable") for segment in segments)
    starts = [allocation.address for allocation in older if allocation.size > SMALL]
    boundaries = Boundaries([] if is_expandable else [*starts, *_older_segment_ends(segments, trace)])
    for allocation in older:
        allocation.rounding = boundaries.rounding(allocation.address, allocation.size)

    newer = iter(allocations[len(older) :])
    for entry in trace:
        action = entry["action"]
        size = entry["size"] if action in saved.WITH_ADDRESS else 0
        if action == "alloc":
            next(newer).rounding = boundaries.rounding(entry["addr"], size)
        if size <= SMALL or is_expandable:
            continue
        if action == "alloc":
            boundaries.add(entry["addr"])
        elif action == free:
            boundaries.remove(entry["addr"])
        elif action == "segment_alloc":
            boundaries.add(entry["addr"] + size)
        elif action == "segment_free":
            boundaries.remove(entry["addr"] + size)


def _older_segment_ends(segments: Sequence[Entry], trace: Sequence[Entry]) -> set[int]:
    ends = {segment["address"] + segment["total_size"] for segment in segments}
    for entry in reversed(trace):
        if entry["action"] == "segment_alloc":
            ends.discard(entry["addr"] + entry["size"])
        elif entry["action"] == "segment_free":
            ends.add(entry["addr"] + entry["size"])
    return ends
