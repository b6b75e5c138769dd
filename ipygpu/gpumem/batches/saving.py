"""Saves what the caller passes to `max_batch`, and the random state, and puts them back in place."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ipygpu.display.words import size
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import BatchTrials, Copy
from ipygpu.gpumem.batches.runs import empty_caches
from ipygpu.system import interrupts, memory
from ipygpu.system.introspection import attributes, module_of, name_of, peek
from ipygpu.system.user_code import is_users_file

_CONTAINERS = (dict, list, set, deque)
_SCALARS = (str, bytes, int, float, bool, type(None))
_CODE = (type, ModuleType, FunctionType)
_RAM_SHARE = 0.9
"""The step needs some RAM too."""


class SavedState:
    def __init__(self, state: Sequence[object], frameworks: Sequence[BatchTrials]) -> None:
        """An object belongs to the first of `frameworks` that knows it."""
        self._frameworks = frameworks
        self._entries: dict[int, object] = {}
        """By the `id` of each object that was reached: its Copy, or else the object itself."""
        self._copies: list[tuple[str, Copy]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._pending: deque[Any] = deque()
        for value in state:
            self._require_restorable(value)
        self._roots = [self._entry(value) for value in state]
        while self._pending:
            container = self._pending.popleft()
            items = container.items() if isinstance(container, dict) else enumerate(container)
            self._containers.append((container, [(key, self._entry(value)) for key, value in list(items)]))
        self._passed = list(state)
        self.left_alone = [
            name_of(type(item)) for value in state for item in _items_of(value) if self._is_foreign(item)
        ]
        """The types of the objects in a list or a dict that would have been refused by themselves."""
        self._take_copies()
        self._random = [restore for framework in frameworks if (restore := framework.save_random_state())]
        self._random += _save_random_state()

    @property
    def has_tensors(self) -> bool:
        return any(copy.size for _, copy in self._copies)

    def covers(self, value: object) -> bool:
        return id(value) in self._entries

    def awaits_optimizer(self) -> bool:
        return any(framework.awaits_state(value) for value in self._entries.values() for framework in self._frameworks)

    def restore(self) -> None:
        """It leaves the allocators' caches empty. One object that can't be put back does not stop the others."""
        restoration = _Restoration()
        with interrupts.deferred():
            for name, copy in self._copies:
                restoration.attempt(name, copy.make_room)
            for container, items in self._containers:
                if not any(isinstance(entry, Copy | _Tuple) for _, entry in items):
                    restoration.attempt(name_of(type(container)), restoration.refill, container, items)
            empty_caches()  # or a tensor that is made again could land in a step's large segment, and pin it
            for container, items in self._containers:
                restoration.attempt(name_of(type(container)), restoration.refill, container, items)
            for name, copy in self._copies:
                restoration.attempt(name, restoration.value_of, copy)
            for passed, entry in zip(self._passed, self._roots, strict=True):
                restoration.attempt(name_of(type(passed)), restoration.require_same, passed, entry)
            for restore in self._random:
                restoration.attempt("random generator", restore)
            empty_caches()
        restoration.finish()

    def discard(self) -> None:
        """A traceback may outlive the call, and must not keep the copies."""
        vars(self).clear()

    def _require_restorable(self, value: Any) -> None:
        if isinstance(value, (*_CONTAINERS, tuple)) or value is None or self._copy_of(value):
            return
        if self._parts_of(value) is None:
            raise IpygpuError(
                f"max_batch can't put back an object of type {name_of(type(value))}. After the step, pass the "
                "models, optimizers, schedulers, tensors and generators that it changes, or lists and dicts of them."
                + (" For the largest size to try, write limit=N." if type(value) is int else "")
            )

    def _is_foreign(self, value: object) -> bool:
        if isinstance(value, (*_CONTAINERS, *_CODE)) or self._entries.get(id(value)) is not value:
            return False
        return bool(attributes(value)) and self._parts_of(value) is None

    def _entry(self, value: Any) -> object:
        if type(value) in _SCALARS:
            return value
        if id(value) not in self._entries:
            self._entries[id(value)] = value
            if copy := self._copy_of(value):
                self._entries[id(value)] = copy
                self._copies.append((name_of(type(value)), copy))
            elif isinstance(value, tuple):
                self._entries[id(value)] = _Tuple(value, [self._entry(item) for item in value])
            elif (parts := self._parts_of(value)) is not None and not isinstance(value, _CONTAINERS):
                self._pending += (attributes(value), list(parts))
            elif isinstance(value, _CONTAINERS):
                self._pending.append(value)
        return self._entries[id(value)]

    def _copy_of(self, value: object) -> Copy | None:
        if type(value) in _CONTAINERS:
            return None
        copies = (framework.copy(value) for framework in self._frameworks)
        return next(filter(None, copies), None) or _plain_copy(value)

    def _parts_of(self, value: object) -> Iterable[object] | None:
        """None for an object to leave alone. Following every attribute would reach loggers, queues and threads."""
        if isinstance(value, _CODE):
            return None
        for framework in self._frameworks:
            if (parts := framework.parts(value)) is not None:
                return parts
        cls = type(value)
        file = peek(module_of(cls), "__file__")
        is_users = module_of(cls) == "__main__" or (isinstance(file, str) and is_users_file(file))
        holds_state = is_users or cls is SimpleNamespace or is_dataclass(cls) or hasattr(cls, "load_state_dict")
        return () if holds_state and hasattr(value, "__dict__") else None

    def _take_copies(self) -> None:
        needed, available = sum(copy.size for _, copy in self._copies), memory.available()
        refusal = (
            f"max_batch needs {size(needed)} of RAM to save what you passed, and {size(available)} is available. "
            "Free some RAM, or pass less and load it from a checkpoint afterwards. The step was not run."
        )
        if needed > _RAM_SHARE * available:
            raise IpygpuError(refusal)
        try:
            for _, copy in self._copies:
                copy.take()
        except BaseException as error:
            self.discard()
            if isinstance(error, Exception):
                raise IpygpuError(f"max_batch could not save what you passed: {error} The step was not run.") from None
            raise


class _Tuple:
    def __init__(self, value: tuple[object, ...], items: list[object]) -> None:
        self.value, self.items = value, items


class _Restoration:
    """One pass, in which each copy is restored once, however many places hold its object."""

    def __init__(self) -> None:
        self._values: dict[int, object] = {}
        self._failures: list[tuple[str, str]] = []

    def attempt(self, name: str, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:  # noqa: BLE001 - `finish` reports it
            self._failures.append((name, str(error).partition("\n")[0]))

    def value_of(self, entry: object) -> object:
        if not isinstance(entry, Copy | _Tuple):
            return entry
        if id(entry) not in self._values:
            self._values[id(entry)] = entry.restore() if isinstance(entry, Copy) else self._tuple_of(entry)
        return self._values[id(entry)]

    def _tuple_of(self, entry: _Tuple) -> object:
        items = [self.value_of(item) for item in entry.items]
        if _are_same(items, entry.value):
            return entry.value
        cls: Any = type(entry.value)
        return cls._make(items) if hasattr(cls, "_make") else cls(items)

    def refill(self, container: Any, items: list[tuple[Any, object]]) -> None:
        keys, values = [key for key, _ in items], [self.value_of(entry) for _, entry in items]
        if isinstance(container, dict):
            if not (_are_same(keys, list(container)) and _are_same(values, list(container.values()))):
                container.clear()
                for key, value in zip(keys, values, strict=True):
                    container[key] = value
        elif not _are_same(values, list(container)):
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(values)

    def require_same(self, passed: object, entry: object) -> None:
        if self.value_of(entry) is not passed:
            raise IpygpuError("the step used it up, and it was not in a list or a dict that could take a new one")

    def finish(self) -> None:
        self._values.clear()
        if self._failures:
            (name, reason), more = self._failures[0], len(self._failures) - 1
            others = f" and {more} more objects" if more else ""
            raise IpygpuError(
                f"max_batch could not put back one {name}{others}: {reason.rstrip('.')}. "
                "Load your last checkpoint before you train."
            )


def _items_of(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _are_same(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(one is other for one, other in zip(first, second, strict=True))


class _PlainCopy(Copy):
    def __init__(self, value: object, get: Callable[[], Any], put: Callable[[Any], object], size: int = 0) -> None:
        self._value, self._get, self._put, self.size = value, get, put, size

    def take(self) -> None:
        self._state = self._get()

    def restore(self) -> object:
        self._put(self._state)
        return self._value


def _plain_copy(value: Any) -> Copy | None:
    """For Python's and NumPy's own generators, and for NumPy's arrays."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return _PlainCopy(value, value.getstate, value.setstate)
    if _is_numpys(value, "numpy", "ndarray") and value.flags.writeable:
        return _PlainCopy(value, value.copy, lambda values: sys.modules["numpy"].copyto(value, values), value.nbytes)
    if _is_numpys(value, "numpy.random", "RandomState"):
        return _PlainCopy(value, lambda: value.get_state(legacy=False), value.set_state)
    if _is_numpys(value, "numpy.random", "Generator"):
        bits = value.bit_generator
        return _PlainCopy(value, lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def _is_numpys(value: object, module: str, name: str) -> bool:
    cls = peek(module, name)
    return isinstance(cls, type) and issubclass(type(value), cls)


def _save_random_state() -> list[Callable[[], None]]:
    state = random.getstate()
    restorers = [lambda: random.setstate(state)]
    with suppress(KeyError):
        numpy = sys.modules["numpy.random"]
        numpy_state = numpy.get_state(legacy=False)
        restorers.append(lambda: numpy.set_state(numpy_state))
    return restorers
