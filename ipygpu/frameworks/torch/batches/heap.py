"""A model of PyTorch's caching allocator with its default settings, which tells when fragmentation makes it fail.

The allocator takes segments from the driver and cuts blocks from them. When the driver refuses, it gives back the
segments that are wholly free, and asks again. One live block therefore pins a whole segment.
"""

from __future__ import annotations

import bisect
import sys
from dataclasses import dataclass
from typing import Any

from ipygpu.frameworks.base.batches import Heap, Layout
from ipygpu.frameworks.base.memory import MIB

_GRAIN = 512
_LARGEST_SMALL_BLOCK, _SMALL_SEGMENT = MIB, 2 * MIB
_OWN_SEGMENT_FROM, _SHARED_SEGMENT, _SEGMENT_GRAIN = 10 * MIB, 20 * MIB, 2 * MIB


@dataclass(slots=True, eq=False)
class _Block:
    size: int
    segment: int
    offset: int
    is_small: bool
    is_free: bool = False
    before: _Block | None = None
    after: _Block | None = None


class TorchLayout(Layout):
    def __init__(self, index: int) -> None:
        cuda = sys.modules["torch.cuda"]
        snapshot = cuda.memory._snapshot()
        self._segments = [segment for segment in snapshot["segments"] if segment["device"] == index]
        self._stream = cuda.current_stream(index).cuda_stream
        self.sizes = {
            address: block["requested_size"]
            for segment in self._segments
            for address, block in _blocks_of(segment)
            if block["state"] == "active_allocated"
        }
        settings = snapshot.get("allocator_settings", {})
        self.has_model = bool(settings) and not (
            settings.get("expandable_segments")
            or settings.get("max_split_size", 0) > 0
            or settings.get("garbage_collection_threshold")
            or any(settings.get("roundup_power2_divisions", {}).values())
            or "large_segment" in settings.get("PYTORCH_CUDA_ALLOC_CONF", "")
        )

    def heap(self, capacity: int, *, is_reversed: bool) -> tuple[Heap, dict[int, object]]:
        heap = _CachingHeap(capacity, is_reversed)
        blocks: dict[int, object] = {}
        for segment in self._segments:
            # Another stream's segments, and a CUDA graph's, only take room.
            is_ours = segment["stream"] == self._stream and not any(segment.get("segment_pool_id", ()))
            rest = heap.reserve(segment["total_size"], segment["segment_type"] == "small")
            unused = []
            for address, described in _blocks_of(segment):
                block, rest = rest, _cut(rest, described["size"]) or rest
                if address in self.sizes:
                    blocks[address] = block
                elif is_ours:
                    unused.append(block)
            for block in unused:
                heap.free(block)
        return heap, blocks


class _CachingHeap(Heap):
    def __init__(self, capacity: int, is_reversed: bool) -> None:
        self._room = capacity
        # Newer releases prefer the older of two equal blocks. Earlier ones go by address, which the driver chooses.
        self._segment, self._direction = 0, -1 if is_reversed else 1
        self._free: dict[bool, list[tuple[int, int, int, _Block]]] = {True: [], False: []}

    def allocate(self, size: int) -> _Block | None:
        size = _round_up(max(size, 1), _GRAIN)
        is_small = size <= _LARGEST_SMALL_BLOCK
        free = self._free[is_small]
        best = bisect.bisect_left(free, (size,))
        if best < len(free):
            block = free.pop(best)[-1]
        else:
            wanted = _segment_size(size)
            if wanted > self._room:
                self.empty_cache()
            if wanted > self._room:
                return None
            block = self.reserve(wanted, is_small)
        block.is_free = False
        if (is_small or block.size - size > _LARGEST_SMALL_BLOCK) and (rest := _cut(block, size)):
            self.free(rest)
        return block

    def free(self, block: Any) -> None:
        free = self._free[block.is_small]
        for neighbour in (block.before, block.after):
            if neighbour and neighbour.is_free:
                del free[bisect.bisect_left(free, (neighbour.size, neighbour.segment, neighbour.offset))]
                block = _join(neighbour, block) if neighbour is block.before else _join(block, neighbour)
        block.is_free = True
        bisect.insort(free, (block.size, block.segment, block.offset, block))

    def reserve(self, size: int, is_small: bool) -> _Block:
        self._room -= size
        self._segment += self._direction
        return _Block(size, self._segment, 0, is_small)

    def empty_cache(self) -> None:
        for free in self._free.values():
            self._room += sum(block.size for *_, block in free if not (block.before or block.after))
            free[:] = [entry for entry in free if entry[-1].before or entry[-1].after]


def _blocks_of(segment: Any) -> list[tuple[int, Any]]:
    found, address = [], segment["address"]
    for block in segment["blocks"]:
        found.append((address, block))
        address += block["size"]
    return found


def _cut(block: _Block, size: int) -> _Block | None:
    """Shortens the block, and gives what is left over."""
    if block.size == size:
        return None
    rest = _Block(block.size - size, block.segment, block.offset + size, block.is_small, False, block, block.after)
    if block.after:
        block.after.before = rest
    block.size, block.after = size, rest
    return rest


def _join(first: _Block, second: _Block) -> _Block:
    first.size, first.after = first.size + second.size, second.after
    if second.after:
        second.after.before = first
    return first


def _segment_size(size: int) -> int:
    if size <= _LARGEST_SMALL_BLOCK:
        return _SMALL_SEGMENT
    return _SHARED_SEGMENT if size < _OWN_SEGMENT_FROM else _round_up(size, _SEGMENT_GRAIN)


def _round_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain
