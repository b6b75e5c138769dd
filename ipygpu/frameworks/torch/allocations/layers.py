"""Marks each event in the allocator's history with the layer that is running, and notes where weights lie."""

from __future__ import annotations

import sys
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from ipygpu import session
from ipygpu.frameworks.torch import objects
from ipygpu.system import patches
from ipygpu.system.introspection import name_of, peek

BACKWARD, OUTSIDE, UNHOOKED = "", "(no layer)", "(any layer)"
"""The marks that are not a layer's name. Nothing marks the thread of the backward pass, so it has the first."""


class _Running(threading.local):
    def __init__(self) -> None:
        is_backward = sys.modules["torch._C"]._current_graph_task_id() >= 0
        self.names = [BACKWARD if is_backward else OUTSIDE]


class LayerMarks:
    def __init__(self) -> None:
        self.weights: dict[tuple[int, int], bool] = {}
        """By address and size, whether a weight is in float32."""
        self._names: dict[int, str] = {}
        self._references: dict[int, weakref.ref[Any]] = {}
        self._mark: Any = peek("torch._C", "_cuda_setMemoryMetadata")

    def start(self, undo: ExitStack) -> bool:
        """Says whether it could. The compiler would trace the hooks, and so build a model that uses other memory."""
        if self._mark is None or _has_compiled():
            return False
        self._running = _Running()
        undo.callback(self._mark, sys.modules["torch._C"]._cuda_getMemoryMetadata())
        self._mark(OUTSIDE)
        hooks, module = undo.enter_context(ExitStack()), sys.modules["torch.nn.modules.module"]
        hooks.callback(self._mark, UNHOOKED)
        hooks.enter_context(module.register_module_forward_pre_hook(self._enter))
        hooks.enter_context(module.register_module_forward_hook(self._leave, always_call=True))
        patches.around(undo, sys.modules["torch"], "compile", before=lambda *_, **__: hooks.close())
        return True

    def _enter(self, layer: object, arguments: object) -> None:
        names = self._running.names
        name = self._names.get(id(layer)) or self._learn(layer, names[-1] if names[1:] else "")
        names.append(name)
        self._mark(name)

    def _leave(self, layer: object, arguments: object, result: object) -> None:
        names = self._running.names
        if len(names) > 1:
            names.pop()
        self._mark(names[-1])

    def _learn(self, layer: object, caller: str) -> str:
        """A layer that is made during a call, or that its model does not list, counts as its caller."""
        with suppress(Exception):  # the user's model must run whatever it holds
            if not caller:
                self._name_variables()
            if id(layer) not in self._names:
                self._name(layer, caller or name_of(type(layer)))
        return self._names.get(id(layer), caller or UNHOOKED)

    def _name_variables(self) -> None:
        shell = session.current().shell
        base = sys.modules["torch.nn"].Module
        variables = dict(shell.user_ns) if shell else {}
        models = [
            (name, value)
            for name, value in variables.items()
            if issubclass(type(value), base) and id(value) not in self._names and not name.startswith("_")
        ]
        # A loop leaves a variable such as `layer` behind, and the model's name for it says more.
        for name, model in sorted(models, key=lambda named: -len(objects.layers(named[1]))):
            if id(model) not in self._names:
                self._name(model, name)

    def _name(self, layer: object, name: str) -> None:
        key = id(layer)
        self._references[key] = weakref.ref(layer, lambda _: self._forget(key))
        self._names[key] = name
        for label, part in objects.registered(layer):
            if objects.is_model(part):
                if id(part) not in self._names:
                    self._name(part, name + label)
            elif objects.is_tensor(part):
                self._note_weight(part)

    def _forget(self, key: int) -> None:
        self._names.pop(key, None)
        self._references.pop(key, None)

    def _note_weight(self, weight: Any) -> None:
        with suppress(RuntimeError, ValueError):  # sparse, or not yet given a shape
            if objects.is_of_torch(weight) and objects.read(weight, "is_cuda"):
                storage = weight.untyped_storage()
                self.weights[storage.data_ptr(), storage.nbytes()] = objects.dtype_of(weight) == "float32"


def _has_compiled() -> bool:
    backends: Any = peek("torch._dynamo.eval_frame", "cached_backends") or {}
    return any(backends.values())  # code that only turns the compiler off leaves None or False there
