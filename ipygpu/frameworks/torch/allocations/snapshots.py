"""Reads what `torch.cuda.memory._snapshot()` gives: the blocks at its moment, and the events that led up to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ipygpu.frameworks.base.allocations import Allocation, History, Phase
from ipygpu.frameworks.torch.allocations.rounding import SMALL, Boundaries
from ipygpu.frameworks.torch.allocations.stacks import Stacks

Entry = Mapping[str, Any]
_CUBLAS_WORKSPACE = 8_519_680
"""Its size on GPUs before Hopper, which no tensor is likely to have."""


def is_snapshot(data: object) -> bool:
    return isinstance(data, dict) and "segments" in data


def read(snapshot: Any, stacks: Stacks | None = None, *, has_layers: bool = False) -> list[History]:
    """`has_layers` says that each event's metadata is the name of the layer that was running."""
    stacks = stacks or Stacks()
    segments: defaultdict[int, list[Entry]] = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[segment["device"]].append(segment)
    traces = {device: trace for device, trace in enumerate(snapshot.get("device_traces", ())) if trace}
    return [
        _history(device, segments[device], traces.get(device, ()), stacks, has_layers)
        for device in sorted({*segments, *traces})
    ]


def _history(
    device: int, segments: Sequence[Entry], trace: Sequence[Entry], stacks: Stacks, has_layers: bool
) -> History:
    actions = {entry["action"] for entry in trace}
    # The allocator stops counting a block when it is asked to free it, though another stream may still be using it.
    free = "free_requested" if "free_requested" in actions else "free_completed"
    events = [entry for entry in trace if entry["action"] in ("alloc", free)]
    allocations, live = _pair_up(events, stacks, has_layers)
    older = []
    final_rounding = {}
    for address, block in _live_blocks(segments).items():
        size = block.get("requested_size", block["size"])
        if address not in live:
            origin = stacks.origin(block["frames"]) if block.get("frames") else None
            live[address] = Allocation(address, size, origin)
            older.append(live[address])
        final_rounding[live[address]] = block["size"] - size
    allocations = sorted([*older, *allocations], key=lambda allocation: allocation.start)
    _work_out_rounding(allocations, segments, trace, free)
    for allocation, rounding in final_rounding.items():
        allocation.rounding = rounding
        if allocation.size == _CUBLAS_WORKSPACE:
            allocation.known_as = "workspace"
    times = [entry["time_us"] for entry in events] if events and "time_us" in events[0] else []
    refused = next((entry["size"] for entry in reversed(trace) if entry["action"] == "oom"), None)
    return History("torch", f"cuda:{device}", allocations, len(events), times, refused=refused)


def _pair_up(
    events: Sequence[Entry], stacks: Stacks, has_layers: bool
) -> tuple[list[Allocation], dict[int, Allocation]]:
    """Gives the allocations that the events mention, and by address those that they do not free."""
    with_stacks = {entry["action"] == "alloc" for entry in events if entry.get("frames")}
    allocs_have_stacks, frees_have_stacks = True in with_stacks, False in with_stacks
    allocations: list[Allocation] = []
    live: dict[int, Allocation] = {}
    phase: Phase | None = None
    for number, entry in enumerate(events):
        address = entry["addr"]
        if entry["action"] == "alloc":
            origin = None
            if allocs_have_stacks:
                origin = stacks.origin(entry["frames"], entry.get("user_metadata") if has_layers else None)
                phase = origin.phase
            live[address] = Allocation(address, entry["size"], origin, number)
            allocations.append(live[address])
            continue
        allocation = live.pop(address, None)
        if allocation is None:
            allocation = Allocation(address, entry["size"], None)
            allocations.append(allocation)
        allocation.end = number
        allocation.freed_in = stacks.origin(entry["frames"]).phase if frees_have_stacks else phase
    return allocations, live


def _live_blocks(segments: Sequence[Entry]) -> dict[int, Entry]:
    blocks = {}
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                blocks[address] = block
            address += block["size"]
    return blocks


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
        action, size = entry["action"], entry["size"]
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
