"""Noticing when the captured code imports a framework, and when it starts the framework's runtime."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ipygpu.frameworks.base.profiler import Undo


def after_first_call(owner: object, name: str, should_count: Callable[[], bool], then: Callable[[], None]) -> Undo:
    """Run `then` once, after the first call of `owner.name` at which `should_count` holds."""
    original = getattr(owner, name, None)
    if original is None:
        then()
        return lambda: None

    def undo() -> None:
        setattr(owner, name, original)

    def once(*arguments: object, **keywords: object) -> object:
        is_first = should_count() and getattr(owner, name) is once
        if is_first:
            undo()
        result = original(*arguments, **keywords)
        if is_first:
            then()
        return result

    setattr(owner, name, once)
    return undo


class ImportWatch:
    """Calls back when the import of one of `modules` ends, unless another of them is importing it."""

    def __init__(self, modules: Collection[str], on_import: Callable[[str], None]) -> None:
        self._modules = modules
        self._on_import = on_import
        self._depth = 0
        self._is_finding = False
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules or self._is_finding or name in sys.modules:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "path"):  # a loader of this module's own, so that no other is affected
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                self._depth += 1
                try:
                    execute(module)
                finally:
                    self._depth -= 1
                if not self._depth and self in sys.meta_path:
                    self._on_import(name)

            loader.exec_module = exec_module
        return spec
