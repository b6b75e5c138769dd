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
from ipygpu.gpumem import allocators
from ipygpu.system.introspection import attributes, bases, full_name_of, members, module_of

ChildReader = Callable[[Any], Iterable[object]]

_BATCH_SIZE = 500
"""References taken from one object, before the clock is read."""
_TURN_LENGTH = 5000
"""References followed from one root, before the next has its turn. A huge list then can't hide a model."""
_LEAVES = (str, bytes, bytearray, int, float, complex, bool, type(None), range, CodeType)
# These lead to the whole interpreter: through the shell, every logger, or the event loop.
_STOP_CLASSES = {
    "traitlets.config.configurable.SingletonConfigurable",
    "IPython.core.magic.Magics",
    "IPython.core.displayhook.DisplayHook",
    "IPython.core.history.HistoryManager",
    "logging.Logger",
    "asyncio.events.AbstractEventLoop",
    "ipykernel.iostream.OutStream",
    "comm.base_comm.BaseComm",
}


class ReferenceGraph:
    """Objects are numbered, and kept alive until `clear`, so that no `id` is used twice."""

    def __init__(self, stop_at: Iterable[object]) -> None:
        self.objects: list[object] = []
        self.blocks: dict[int, list[Block]] = {}
        self.unfinished: list[int] = []
        """The positions of the roots whose search the deadline cut short."""
        self._numbers: dict[int, int] = {}
        self._first_referrer: list[int] = []
        self._other_referrers: dict[int, list[int]] = {}
        self._stop_ids = {id(value) for value in stop_at}
        self._memories = list(allocators.memories().values())
        # By `id`, because hashing a class runs its metaclass's code.
        self._readers: dict[int, ChildReader | None] = dict.fromkeys(map(id, _LEAVES))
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
        partly_read: dict[int, Iterator[object]] = {}
        while turns:
            position, queue = turns[0]
            followed = 0
            while queue and followed < _TURN_LENGTH:
                if time.perf_counter() > deadline:
                    self.unfinished = sorted(position for position, queue in turns if queue)
                    return
                followed += 1 + self._visit(queue.popleft(), queue, partly_read)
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

    def _visit(self, number: int, queue: deque[int], partly_read: dict[int, Iterator[object]]) -> int:
        value = self.objects[number]
        try:
            children = partly_read.pop(number, None)
            if children is None:
                kind = self._kinds[id(type(value))]
                if kind and kind.blocks:
                    self._measure(number, kind.blocks)
                children = iter(self._readers[id(type(value))](value))  # type: ignore[misc]
            batch = list(islice(children, _BATCH_SIZE))
        except Exception:  # noqa: BLE001 - changed by another thread, or half built
            return 0
        # What the collector does not track, such as a dictionary of strings, can't lead to a tensor.
        self._add(filter(gc.is_tracked, batch), number, queue)
        if len(batch) == _BATCH_SIZE:
            partly_read[number] = children
            queue.append(number)
        return len(batch)

    def _measure(self, number: int, measure: Callable[[Any], Iterable[Block]]) -> None:
        with suppress(Exception):  # a tensor with no storage of its own
            if blocks := [block for block in measure(self.objects[number]) if block.size]:
                self.blocks[number] = blocks

    def _add(self, children: Iterable[object], referrer: int, queue: deque[int]) -> None:
        readers, numbers = self._readers, self._numbers
        for child in children:
            try:
                reader = readers[id(type(child))]
            except KeyError:
                reader = self._learn_class(type(child))
            if reader is None or id(child) in self._stop_ids:
                continue
            known = numbers.get(id(child))
            if known is None:
                numbers[id(child)] = number = len(self.objects)
                self.objects.append(child)
                self._first_referrer.append(referrer)
                queue.append(number)
            elif reader is not _class_members or module_of(child) == "__main__":  # type: ignore[arg-type]
                self._other_referrers.setdefault(known, []).append(referrer)

    def _learn_class(self, cls: type) -> ChildReader | None:
        kind = self._kinds[id(cls)] = self._framework_kind(cls)
        reader = _parts_reader(kind.parts) if kind and kind.parts else _generic_reader(cls)
        self._readers[id(cls)] = reader
        return reader

    def _framework_kind(self, cls: type) -> Kind | None:
        for base in bases(cls):
            name = full_name_of(base)
            for memory in self._memories:
                if kind := memory.kind_of(base, name):
                    return kind
        return None


def _parts_reader(parts: Callable[[Any], Iterable[tuple[str, object]]]) -> ChildReader:
    return lambda value: (child for _, child in parts(value))


def _generic_reader(cls: type) -> ChildReader | None:
    for base in bases(cls):
        if base is ModuleType or full_name_of(base) in _STOP_CLASSES:
            return None
        if reader := _BUILT_IN_READERS.get(id(base)):
            return reader
    return gc.get_referents


def _collection_reader(cls: Any, contents: ChildReader) -> ChildReader:
    """A large one is read bit by bit, where `get_referents` would copy all of it."""

    def children(value: object) -> Iterable[object]:
        if type(value) is list or type(value) is tuple:
            return value
        if cls.__len__(value) < _BATCH_SIZE:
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
    return [value for value in gc.get_referents(frame) if id(value) not in outside]


_BUILT_IN_READERS: dict[int, ChildReader] = {
    **{id(cls): _collection_reader(cls, cls.__iter__) for cls in (list, tuple, set, frozenset, deque)},
    id(dict): _collection_reader(dict, lambda mapping: chain.from_iterable(dict.items(mapping))),
    id(type): _class_members,
    id(FunctionType): _function_state,
    id(FrameType): _frame_locals,
}
