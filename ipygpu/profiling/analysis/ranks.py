"""The ranks of one run, and which of them the others wait for."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from ipygpu.profiling.analysis.split import Bottleneck, Split

_NOTABLE_WAIT = 0.1
"""Of a step."""
_ALIKE_COUNTS = 0.75


@dataclass(frozen=True)
class Rank:
    """The little that is kept of each rank, so that memory does not grow with their number.

    Times and counts are for one step or, with no steps, in all.
    """

    number: int
    host: str | None
    path: Path
    bottleneck: Bottleneck
    split: Split
    time: float
    in_collectives: float
    collectives: float

    def time_of(self, part: str) -> float:
        return self.split.share(part) * self.time


@dataclass(frozen=True)
class Ranks:
    read: tuple[Rank, ...]
    unreadable: dict[int, str]
    """Why, by rank."""
    world_size: int | None

    @property
    def missing(self) -> list[int]:
        found = {rank.number for rank in self.read} | set(self.unreadable)
        return [number for number in range(self.world_size or 0) if number not in found]

    @functools.cached_property
    def _comparable(self) -> list[Rank]:
        """Those that run the usual number of collectives. A pipeline's first stage, for one, does not."""
        ranks = [rank for rank in self.read if rank.collectives]
        if not ranks:
            return []
        usual = sorted(ranks, key=lambda rank: rank.collectives)[len(ranks) // 2]
        return [
            rank
            for rank in ranks
            if _ALIKE_COUNTS < rank.collectives / usual.collectives < 1 / _ALIKE_COUNTS
            and bool(rank.split.steps) == bool(usual.split.steps)
        ]

    @functools.cached_property
    def usual(self) -> Rank | None:
        """One that waits as most do. The few that wait longest are passed over, since they are only early."""
        by_wait = sorted(self._comparable, key=lambda rank: (rank.in_collectives, rank.number))
        return by_wait[-1 - len(by_wait) // 4] if by_wait else None

    def wait_for(self, rank: Rank) -> float:
        return self.usual.in_collectives - rank.in_collectives if self.usual else 0

    @functools.cached_property
    def stragglers(self) -> tuple[Rank, ...]:
        """The latest first.

        A collective ends for all ranks together, so it is shortest for the one that came last. That needs no
        common clock, which ranks on different hosts lack.
        """
        if self.usual is None:
            return ()
        least = max(_NOTABLE_WAIT * self.usual.time, max(map(self.wait_for, self._comparable)) / 2)
        late = [rank for rank in self._comparable if self.wait_for(rank) > least]
        return tuple(sorted(late, key=lambda rank: (rank.in_collectives, rank.number)))
