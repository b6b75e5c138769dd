"""Groups blocks that are the same memory, so that views and shared storage count once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter

from ipygpu.frameworks.base.memory import HOST, Block


@dataclass(slots=True)
class Storage:
    device: str
    size: int
    users: list[tuple[int, Block]]
    """Each tensor in it, by its number in the graph."""


def group_storages(blocks: Mapping[int, list[Block]]) -> list[Storage]:
    numbered = [(number, block) for number, tensor_blocks in blocks.items() for block in tensor_blocks]
    placed = [(block.device, block.address, number, block) for number, block in numbered if block.address]
    extents = {(device, address, block.size) for device, address, _, block in placed}
    sizes = {(device, size) for device, _, size in extents}
    unplaced: dict[tuple[str, int], Storage] = {}
    for number, block in numbered:
        if block.address:
            continue
        # Only a tensor of the same size can be the one that a variable was made from or read into.
        address = _locate(block) if (block.device, block.size) in sizes else None
        if address and (block.device, address, block.size) in extents:
            placed.append((block.device, address, number, block))
        else:
            storage = unplaced.setdefault((block.device, block.identity), Storage(block.device, block.size, []))
            storage.users.append((number, block))
    return [*_merge_overlapping(placed), *unplaced.values()]


def _merge_overlapping(placed: list[tuple[str, int, int, Block]]) -> list[Storage]:
    merged: list[Storage] = []
    start = 0
    for device, address, number, block in sorted(placed, key=itemgetter(0, 1)):
        if merged and merged[-1].device == device and _contains(merged[-1], address - start):
            merged[-1].size = max(merged[-1].size, address + block.size - start)
            merged[-1].users.append((number, block))
        else:
            start = address
            merged.append(Storage(device, block.size, [(number, block)]))
    return merged


def _contains(storage: Storage, offset: int) -> bool:
    if storage.device == HOST or storage.device.startswith("cuda"):
        return offset < storage.size
    # On Apple's GPUs, for one, an address is a handle, and says nothing of where the memory ends.
    return offset == 0


def _locate(block: Block) -> int | None:
    with suppress(Exception):  # a variable that was never given a value
        return block.locate() if block.locate else None
    return None
