"""Every tensor in the process, and the references to it that C++ is known to hold.

A search from the variables would not do: a view that was missed would stop sharing memory with the others.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ipygpu.frameworks.torch.memory import tensor_base
from ipygpu.system.introspection import attributes, bases, members, module_of, name_of


def torch_module() -> Any:
    return sys.modules["torch"]


def read(tensor: object, name: str) -> Any:
    """A tensor's attribute or method, past whatever a subclass overrides."""
    return getattr(tensor_base(), name).__get__(tensor)


def data_setter() -> Callable[[object, object], None]:
    return tensor_base().data.__set__  # type: ignore[no-any-return]


@contextmanager
def plainly() -> Iterator[None]:
    """Keeps the user's modes and subclasses out of our own operations."""
    torch = torch_module()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@dataclass(slots=True, eq=False)
class Entry:
    tensor: Any
    holders: int = 0
    """Its known references in C++: as a gradient, a view's base, a saved tensor or a TorchScript attribute."""
    nodes: list[Any] = field(default_factory=list)
    """The autograd nodes that made it, saved it or accumulate its gradient."""
    grad: Entry | None = None
    base: Entry | None = None

    @property
    def device(self) -> str:
        return str(read(self.tensor, "device"))

    @property
    def is_wrapper(self) -> bool:
        """Whether its class does its own dispatch, as a DTensor does."""
        disabled = torch_module()._C._disabled_torch_dispatch_impl
        return any(
            members(base).get("__torch_dispatch__", disabled) is not disabled for base in bases(type(self.tensor))
        )

    @property
    def has_unknown_holder(self) -> bool:
        """DLPack is one. Releases that give no count export a view, which the storage's count shows."""
        return hasattr(tensor_base(), "_use_count") and read(self.tensor, "_use_count")() > 1 + self.holders


class Census:
    def __init__(self) -> None:
        gc.collect()  # garbage need not be copied
        self.entries: dict[int, Entry] = {}
        self._objects = gc.get_objects()
        self._by_class: dict[int, list[Any]] = {}
        for value in self._objects:
            self._by_class.setdefault(id(type(value)), []).append(value)
        self._seen_nodes: dict[int, Any] = {}
        self._pending_entries: list[Entry] = []
        self._pending_nodes: list[Any] = self.matching(_is_node)
        for tensor in self.instances(torch_module().Tensor):
            self._entry(tensor)
        self._count_script_attributes()
        while self._pending_entries or self._pending_nodes:
            if self._pending_entries:
                self._follow_tensor(self._pending_entries.pop())
            else:
                self._follow_node(self._pending_nodes.pop())

    def matching(self, is_wanted: Callable[[type], bool]) -> list[Any]:
        """The objects of the wanted classes."""
        return [value for values in self._by_class.values() if is_wanted(type(values[0])) for value in values]

    def instances(self, wanted: type | None) -> list[Any]:
        return self.matching(lambda cls: any(base is wanted for base in bases(cls)))

    def referrers(self, identities: set[int]) -> Iterator[tuple[Any, set[int]]]:
        """Each Python object that refers to some of these, with those that it refers to."""
        if not identities:
            return
        for value in self._objects:
            if id(value) not in self._seen_nodes and (
                found := identities.intersection(map(id, gc.get_referents(value)))
            ):
                yield value, found

    def _entry(self, tensor: Any) -> Entry:
        if (entry := self.entries.get(id(tensor))) is None:
            entry = self.entries[id(tensor)] = Entry(tensor)
            self._pending_entries.append(entry)
            with suppress(AttributeError):
                read(tensor, "_fix_weakref")()  # an object that only C++ had kept must own its tensor again
        return entry

    def _hold(self, value: object) -> Entry | None:
        if not issubclass(type(value), torch_module().Tensor):
            return None
        entry = self._entry(value)
        entry.holders += 1
        return entry

    def _follow_tensor(self, entry: Entry) -> None:
        entry.base = self._hold(read(entry.tensor, "_base"))
        with suppress(RuntimeError):  # a view whose base was changed in a way that autograd forbids
            if (node := read(entry.tensor, "grad_fn")) is not None:
                entry.nodes.append(node)
                self._pending_nodes.append(node)
            if node is None or read(entry.tensor, "retains_grad"):  # otherwise asking would warn
                entry.grad = self._hold(read(entry.tensor, "grad"))

    def _follow_node(self, node: Any) -> None:
        if id(node) in self._seen_nodes:
            return
        self._seen_nodes[id(node)] = node
        for name, slot in _node_slots(type(node)).items():  # type: ignore[arg-type]
            with suppress(RuntimeError, AttributeError):  # freed by `backward`, or a release that does not show it
                value = slot.__get__(node)
                if name == "next_functions":
                    self._pending_nodes += [following for following, _ in value if following is not None]
                    continue
                for held in value if type(value) is tuple else (value,):
                    if entry := self._hold(held if name == "variable" else held.data):
                        entry.nodes.append(node)

    def _count_script_attributes(self) -> None:
        torch = torch_module()
        wrappers = self.instances(torch.jit.RecursiveScriptModule)
        # Two wrappers may stand for one module, whose hash is its address.
        modules = {
            hash(module): module for wrapper in wrappers if (module := attributes(wrapper).get("_c")) is not None
        }
        for module in modules.values():
            with suppress(RuntimeError, AttributeError):
                for _, value in torch._C._jit_debug_module_iterators(module)["named_attributes"]:
                    for held in value if type(value) in (list, tuple) else (value,):
                        self._hold(held)


def is_accumulator(node: object) -> bool:
    return name_of(type(node)) == "AccumulateGrad"


def _is_node(cls: type) -> bool:
    return any(module_of(base) in ("builtins", "torch._C") and "next_functions" in members(base) for base in bases(cls))


@functools.cache
def _node_slots(cls: type) -> dict[str, Any]:
    # `_saved_*` would give copies, and run the user's unpack hooks.
    own = [base for base in bases(cls) if module_of(base) in ("builtins", "torch._C")]
    slots = {name: slot for base in own for name, slot in members(base).items()}
    return {
        name: slot for name, slot in slots.items() if name.startswith(("_raw_saved_", "next_functions", "variable"))
    }
