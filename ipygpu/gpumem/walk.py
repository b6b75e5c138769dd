"""Follows references from the roots to the tensors, as the garbage collector sees them, so no user code runs."""

from __future__ import annotations

import gc
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ipygpu.frameworks.base.memory import Block, Kind
from ipygpu.gpumem import frameworks
from ipygpu.system.introspection import attributes, bases, members, module_of, name_of

Children = Callable[[Any], Iterable[object]]

_BITE = 500
"""References taken from one object, before the clock is read."""
_TURN = 5000
"""References followed from one root, before the next has its turn. A huge list then can't hide a model."""
_LEAVES = (str, bytes, bytearray, int, float, complex, bool, type(None), range, CodeType)
# These lead to the whole interpreter: through the shell, every logger, or the event loop.
_FENCED = {
    "traitlets.config.configurable.SingletonConfigurable",
    "IPython.core.magic.Magics",
    "IPython.core.displayhook.DisplayHook",
    "IPython.core.history.HistoryManager",
    "logging.Logger",
    "asyncio.events.AbstractEventLoop",
    "ipykernel.iostream.OutStream",
    "comm.base_comm.BaseComm",
}


class Graph:
    """Objects are numbered, and kept alive until `clear`, so that no `id` is used twice."""

    def __init__(self, fences: Iterable[object]) -> None:
        self.objects: list[object] = []
        self.blocks: dict[int, list[Block]] = {}
        self.unfinished: list[int] = []
        """The positions of the roots whose search the deadline cut short."""
        self._numbers: dict[int, int] = {}
        self._first_referrer: list[int] = []
        self._other_referrers: dict[int, list[int]] = {}
        self._fences = {id(fence) for fence in fences}
        # By `id`, because hashing a class runs its metaclass's code.
        self._ways: dict[int, Children | None] = dict.fromkeys(map(id, _LEAVES))
        self._kinds: dict[int, Kind | None] = {}

    def clear(self) -> None:
        self.objects.clear()
        self.blocks.clear()

    def number(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def kind(self, number: int) -> Kind | None:
        return self._kinds.get(id(type(self.objects[number])))

    def explore(self, roots: Sequence[object], deadline: float) -> None:
        turns: deque[tuple[int, deque[int]]] = deque()
        for position, root in enumerate(roots):
            queue: deque[int] = deque()
            self._add([root], -1, queue)
            turns.append((position, queue))
        begun: dict[int, Iterator[object]] = {}
        while turns:
            position, queue = turns[0]
            followed = 0
            while queue and followed < _TURN:
                if time.perf_counter() > deadline:
                    self.unfinished = sorted(position for position, queue in turns if queue)
                    return
                followed += 1 + self._visit(queue.popleft(), queue, begun)
            turns.popleft()
            if queue:
                turns.append((position, queue))

    def paths_to_tensors(self) -> dict[int, list[int]]:
        """Each object that leads to a tensor, with those of its children that do too."""
        children: dict[int, list[int]] = {number: [] for number in self.blocks}
        pending = list(children)
        while pending:
            number = pending.pop()
            for referrer in (self._first_referrer[number], *self._other_referrers.get(number, ())):
                if referrer in children:
                    children[referrer].append(number)
                elif referrer >= 0:
                    children[referrer] = [number]
                    pending.append(referrer)
        return children

    def _visit(self, number: int, queue: deque[int], begun: dict[int, Iterator[object]]) -> int:
        value = self.objects[number]
        try:
            children = begun.pop(number, None)
            if children is None:
                kind = self._kinds[id(type(value))]
                if kind and kind.blocks:
                    self._measure(number, kind.blocks)
                children = iter(self._ways[id(type(value))](value))  # type: ignore[misc]
            bite = list(islice(children, _BITE))
        except Exception:  # noqa: BLE001 - changed by another thread, or half built
            return 0
        # What the collector does not track, such as a dictionary of strings, can't lead to a tensor.
        self._add(filter(gc.is_tracked, bite), number, queue)
        if len(bite) == _BITE:
            begun[number] = children
            queue.append(number)
        return len(bite)

    def _measure(self, number: int, measure: Callable[[Any], Iterable[Block]]) -> None:
        with suppress(Exception):  # a tensor with no storage of its own
            if blocks := [block for block in measure(self.objects[number]) if block.size]:
                self.blocks[number] = blocks

    def _add(self, children: Iterable[object], referrer: int, queue: deque[int]) -> None:
        ways, numbers = self._ways, self._numbers
        for child in children:
            try:
                way = ways[id(type(child))]
            except KeyError:
                way = self._learn(type(child))
            if way is None or id(child) in self._fences:
                continue
            known = numbers.get(id(child))
            if known is None:
                numbers[id(child)] = number = len(self.objects)
                self.objects.append(child)
                self._first_referrer.append(referrer)
                queue.append(number)
            elif way is not _class_members or module_of(child) == "__main__":  # type: ignore[arg-type]
                self._other_referrers.setdefault(known, []).append(referrer)

    def _learn(self, cls: type) -> Children | None:
        kind = self._kinds[id(cls)] = frameworks.kind_of(cls)
        parts = kind.parts if kind else None
        way = self._ways[id(cls)] = (lambda it: (child for _, child in parts(it))) if parts else _way_into(cls)
        return way


def _way_into(cls: type) -> Children | None:
    for base in bases(cls):
        if base is ModuleType or f"{module_of(base)}.{name_of(base)}" in _FENCED:
            return None
        if way := _WAYS.get(id(base)):
            return way
    return gc.get_referents


def _collection(cls: Any, contents: Children) -> Children:
    """A large one is read bit by bit, where `get_referents` would copy all of it."""

    def children(value: object) -> Iterable[object]:
        if type(value) is list or type(value) is tuple:
            return value
        if cls.__len__(value) < _BITE:
            return gc.get_referents(value)
        return chain(attributes(value).values(), contents(value))

    return children


def _class_members(cls: type) -> Iterable[object]:
    return list(members(cls).values()) if module_of(cls) == "__main__" else ()


def _function_state(function: FunctionType) -> Iterable[object]:
    return *(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__


def _frame_locals(frame: FrameType) -> Iterable[object]:
    # `f_locals` would leave a copy behind, which outlives a `del` in a frame that goes on running.
    outside = {id(frame.f_globals), id(frame.f_builtins), id(frame.f_back)}
    return [it for it in gc.get_referents(frame) if id(it) not in outside]


_WAYS: dict[int, Children] = {
    **{id(cls): _collection(cls, cls.__iter__) for cls in (list, tuple, set, frozenset, deque)},
    id(dict): _collection(dict, lambda it: chain.from_iterable(dict.items(it))),
    id(type): _class_members,
    id(FunctionType): _function_state,
    id(FrameType): _frame_locals,
}
