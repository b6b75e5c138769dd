"""Decides which one root each object is counted under, and notes which others hold it too."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from ipygpu.gpumem.roots import Root
from ipygpu.gpumem.walk import Graph

Role = Literal["tensors", "weights", "gradients", "optimizer state", "autograd graph"]
# These refer to a model's weights, and should not be named for them while something else holds them.
_BORROWERS: dict[str, Role] = {"optimizer": "optimizer state", "graph": "autograd graph"}


class Claim(NamedTuple):
    root: int
    """A position among the roots."""
    parent: int | None
    role: Role
    order: int


class Ownership:
    """Models come first, then the other variables in order, then optimizers and graphs, then the hidden holders."""

    def __init__(self, graph: Graph, roots: Sequence[Root]) -> None:
        self._graph = graph
        self._children = graph.paths_to_tensors()
        self.claims: dict[int, Claim] = {}
        self.sharers: dict[int, set[int]] = {}
        """For a root, the other roots that hold some of what is counted under it."""
        numbers = {position: graph.number(root.value) for position, root in enumerate(roots)}
        self.starts = {position: it for position, it in numbers.items() if it is not None and it in self._children}
        """The roots that lead to a tensor."""
        self._shared_nodes: list[tuple[int, int]] = []
        for kind in ("variable", "output", "traceback"):
            self._settle([position for position in self.starts if roots[position].kind == kind])
        self._share_graphs()

    def chain(self, number: int) -> list[int]:
        numbers = [number]
        while (parent := self.claims[numbers[-1]].parent) is not None:
            numbers.append(parent)
        return numbers[::-1]

    def _role_of(self, number: int) -> str | None:
        kind = self._graph.kind(number)
        return kind.role if kind else None

    def _settle(self, positions: Iterable[int]) -> None:
        borrowers: list[int] = []
        rank = {"optimizer": 0, "model": 1}  # an optimizer with a name of its own goes by that name
        for position in sorted(positions, key=lambda it: rank.get(self._role_of(self.starts[it]) or "", 2)):
            number = self.starts[position]
            if not self._claim(number, position, None):
                continue
            if self._role_of(number) in _BORROWERS:
                borrowers.append(number)
            else:
                self._spread(number, borrowers)
        for number in borrowers:
            self._spread(number, None)

    def _share_graphs(self) -> None:
        """Every graph of a model meets the others at its weights. That is sharing only where a node saved a tensor."""
        bearing: set[int] = set()
        for start in self._graph.blocks if self._shared_nodes else ():
            number: int | None = start
            while number is not None and number not in bearing:
                bearing.add(number)
                number = self.claims[number].parent
        for node, root in self._shared_nodes:
            if node in bearing:
                self.sharers.setdefault(self.claims[node].root, set()).add(root)

    def _spread(self, start: int, borrowers: list[int] | None) -> None:
        root, queue = self.claims[start].root, deque([start])
        while queue:
            parent = queue.popleft()
            for child in sorted(self._children[parent]):
                if self._claim(child, root, parent):
                    if borrowers is not None and self._role_of(child) in _BORROWERS:
                        borrowers.append(child)
                    else:
                        queue.append(child)

    def _claim(self, number: int, root: int, parent: int | None) -> bool:
        if earlier := self.claims.get(number):
            if earlier.root != root and self._role_of(number) == "graph":
                self._shared_nodes.append((number, root))
            elif earlier.root != root:
                self.sharers.setdefault(earlier.root, set()).add(root)
            return False
        self.claims[number] = Claim(root, parent, self._role(number, parent), len(self.claims))
        return True

    def _role(self, number: int, parent: int | None) -> Role:
        own = self._role_of(number)
        inherited = "tensors" if parent is None else self.claims[parent].role
        if own in _BORROWERS:
            return _BORROWERS[own]
        if parent is not None and self._role_of(parent) == "variable":
            return inherited  # Keras's variable says what its backend's is for
        if own == "parameter" or (own == "variable" and inherited != "optimizer state"):
            return "weights"
        # The one tensor that a tensor refers to directly is its gradient.
        return "gradients" if own == "tensor" and parent in self._graph.blocks else inherited
