"""How much the allocator adds to each request, which its history does not say."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

from ipygpu.frameworks.base.memory import MIB

_UNIT = 512
SMALL = MIB
"""A larger request also gets the rest of the free piece that it lands in, if that rest is no larger than this."""


class Boundaries:
    """The addresses at which a free piece must end: the starts of large blocks, and the ends of segments."""

    def __init__(self, addresses: Iterable[int]) -> None:
        self._addresses = sorted(addresses)

    def add(self, address: int) -> None:
        bisect.insort(self._addresses, address)

    def remove(self, address: int) -> None:
        position = bisect.bisect_left(self._addresses, address)
        if self._addresses[position : position + 1] == [address]:
            del self._addresses[position]

    def rounding(self, address: int, size: int) -> int:
        if size > SMALL:
            position = bisect.bisect_left(self._addresses, address + size)
            if position < len(self._addresses):
                rest = self._addresses[position] - address - size
                if rest <= SMALL + -size % _UNIT:
                    return rest
        return -size % _UNIT
