"""Adds up the pieces of a plan under the variables that hold them."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ipygpu import session
from ipygpu.frameworks.base.offloading import Piece, Reason
from ipygpu.gpumem.tensors.ownership import Ownership
from ipygpu.gpumem.tensors.references import ReferenceGraph
from ipygpu.gpumem.tensors.roots import find_roots, namespaces

_SECONDS, _SECONDS_PER_PIECE = 2.0, 0.0005
"""Only names depend on this search. Every tensor moves, whether or not it is found."""


@dataclass(frozen=True)
class Holding:
    """What one name holds on one GPU."""

    name: str | None
    """None where no variable was found that leads to the tensors, as with a library's cache."""
    device: str
    bytes: int
    reason: Reason | None = None


def holdings(pieces: Sequence[Piece]) -> tuple[Holding, ...]:
    """The largest comes first."""
    names = _names({piece.place for piece in pieces}) if pieces else {}
    sizes: dict[tuple[str | None, str, Reason | None], int] = {}
    for piece in pieces:
        key = names.get(piece.place), piece.device, piece.reason
        sizes[key] = sizes.get(key, 0) + piece.size
    found = [Holding(name, device, size, reason) for (name, device, reason), size in sizes.items() if size]
    return tuple(sorted(found, key=lambda holding: -holding.bytes))


def _names(places: Collection[tuple[str, int]]) -> dict[tuple[str, int | None], str]:
    shell = session.current().shell
    graph, roots = ReferenceGraph(stop_at=namespaces(shell)), find_roots(shell)
    graph.explore([root.value for root in roots], time.perf_counter() + _SECONDS + _SECONDS_PER_PIECE * len(places))
    claims = Ownership(graph, roots).claims
    names: dict[tuple[str, int | None], str] = {}
    for number in sorted(graph.blocks, key=lambda number: claims[number].order):
        for block in graph.blocks[number]:
            if (place := (block.device, block.address)) in places:
                names.setdefault(place, roots[claims[number].root].name)
    return names
