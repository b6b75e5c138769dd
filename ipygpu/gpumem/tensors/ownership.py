"""Decides which one root each object is counted under, and notes which others hold it too."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Literal, NamedTuple

from ipygpu.gpumem.tensors.naming import Name, name_by_chain
from ipygpu.gpumem.tensors.references import ReferenceGraph
from ipygpu.gpumem.tensors.roots import Root
from ipygpu.system.user_code import is_library_wrapper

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

    def __init__(self, graph: ReferenceGraph, roots: Sequence[Root]) -> None:
        self._graph = graph
        self.children = graph.paths_to_tensors()
        """For each object that leads to a tensor, those of its children that do too."""
        self.claims: dict[int, Claim] = {}
        self.sharers: dict[int, set[int]] = {}
        """For a root, the other roots that hold some of what is counted under it."""
        self.root_numbers: dict[int, int] = {}
        """For the position of each root that leads to a tensor, its number in the graph."""
        for position, root in enumerate(roots):
            number = graph.number(root.value)
            if number is not None and number in self.children:
                self.root_numbers[position] = number
        self._shared_nodes: list[tuple[int, int]] = []
        for kind in ("variable", "output", "traceback"):
            self._claim_roots([position for position in self.root_numbers if roots[position].kind == kind])
        self._share_graphs()

    def chain(self, number: int) -> list[int]:
        numbers = [number]
        while (parent := self.claims[numbers[-1]].parent) is not None:
            numbers.append(parent)
        return numbers[::-1]

    def name(self, root: str, numbers: Iterable[int]) -> Name:
        return name_by_chain(root, [(self._graph.objects[number], self._graph.kind(number)) for number in numbers])

    def role_of(self, number: int) -> str | None:
        kind = self._graph.kind(number)
        return kind.role if kind else None

    def _rank(self, position: int) -> int:
        """An optimizer is claimed before its model can reach it, so that it goes by its own variable's name."""
        return {"optimizer": 0, "model": 1}.get(self.role_of(self.root_numbers[position]) or "", 2)

    def _claim_roots(self, positions: Iterable[int]) -> None:
        borrowers: list[int] = []
        for position in sorted(positions, key=self._rank):
            number = self.root_numbers[position]
            if not self._claim(number, position, None):
                continue
            if self.role_of(number) in _BORROWERS:
                borrowers.append(number)
            else:
                self._claim_descendants(number, borrowers)
        for number in borrowers:
            self._claim_descendants(number, None)

    def _share_graphs(self) -> None:
        """Every graph of a model meets the others at its weights. That is sharing only where a node saved a tensor."""
        if not self._shared_nodes:
            return
        leads_to_tensor: set[int] = set()
        for start in self._graph.blocks:
            number: int | None = start
            while number is not None and number not in leads_to_tensor:
                leads_to_tensor.add(number)
                number = self.claims[number].parent
        for node, root in self._shared_nodes:
            if node in leads_to_tensor:
                self.sharers.setdefault(self.claims[node].root, set()).add(root)

    def _claim_descendants(self, start: int, borrowers: list[int] | None) -> None:
        root, queue = self.claims[start].root, deque([start])
        wrappers: deque[int] = deque()  # these wait, so that an argument goes by its name in the wrapped function
        while queue or wrappers:
            parent = (queue or wrappers).popleft()
            for child in sorted(self.children[parent]):
                if self._claim(child, root, parent):
                    if borrowers is not None and self.role_of(child) in _BORROWERS:
                        borrowers.append(child)
                    elif type(value := self._graph.objects[child]) is FrameType and is_library_wrapper(value.f_code):
                        wrappers.append(child)
                    else:
                        queue.append(child)

    def _claim(self, number: int, root: int, parent: int | None) -> bool:
        if earlier := self.claims.get(number):
            if earlier.root != root and self.role_of(number) == "graph":
                self._shared_nodes.append((number, root))
            elif earlier.root != root:
                self.sharers.setdefault(earlier.root, set()).add(root)
            return False
        self.claims[number] = Claim(root, parent, self._claimed_role(number, parent), len(self.claims))
        return True

    def _claimed_role(self, number: int, parent: int | None) -> Role:
        own = self.role_of(number)
        inherited = "tensors" if parent is None else self.claims[parent].role
        if own in _BORROWERS:
            return _BORROWERS[own]
        if parent is not None and self.role_of(parent) == "variable":
            return inherited  # Keras's variable says what its backend's is for
        if own == "parameter" or (own == "variable" and inherited != "optimizer state"):
            return "weights"
        # The one tensor that a tensor refers to directly is its gradient.
        return "gradients" if own == "tensor" and parent in self._graph.blocks else inherited
