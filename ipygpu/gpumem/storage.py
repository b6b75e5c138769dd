"""Groups blocks that are the same memory, so that views and shared storage count once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ipygpu.frameworks.base.memory import HOST, Block


@dataclass(slots=True)
class Storage:
    device: str
    size: int
    users: list[tuple[int, Block]]
    """Each tensor in it, by its number in the graph."""


def group(blocks: Mapping[int, list[Block]]) -> list[Storage]:
    found = [(number, block) for number, some in blocks.items() for block in some]
    placed = [(block.device, block.address, number, block) for number, block in found if block.address]
    starts = {(device, address, block.size) for device, address, _, block in placed}
    sizes = {(device, size) for device, _, size in starts}
    apart: dict[tuple[str, int], Storage] = {}
    for number, block in found:
        if block.address:
            continue
        # Only a tensor of the same size can be the one that a variable was made from or read into.
        address = _locate(block) if (block.device, block.size) in sizes else None
        if address and (block.device, address, block.size) in starts:
            placed.append((block.device, address, number, block))
        else:
            storage = apart.setdefault((block.device, block.identity), Storage(block.device, block.size, []))
            storage.users.append((number, block))

    merged: list[Storage] = []
    start = 0
    for device, address, number, block in sorted(placed, key=lambda it: it[:2]):
        # On Apple's GPUs, for one, an address is a handle, and says nothing of where the memory ends.
        is_flat = device == HOST or device.startswith("cuda")
        if merged and merged[-1].device == device and address < start + (merged[-1].size if is_flat else 1):
            merged[-1].size = max(merged[-1].size, address + block.size - start)
            merged[-1].users.append((number, block))
        else:
            start = address
            merged.append(Storage(device, block.size, [(number, block)]))
    return [*merged, *apart.values()]


def _locate(block: Block) -> int | None:
    with suppress(Exception):  # a variable that was never given a value
        return block.locate() if block.locate else None
    return None
