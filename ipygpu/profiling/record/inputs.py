"""The loaders that a cell takes its batches from."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import suppress

from ipygpu.frameworks.base.loaders import Loader
from ipygpu.frameworks.base.profiler import Marks
from ipygpu.profiling import profilers

_MOST_LOADERS = 20


class Inputs:
    def __init__(self, namespace: Mapping[str, object]) -> None:
        self._namespace = namespace
        self._profilers = profilers.every().values()
        self._known: list[tuple[weakref.ref[object], Loader]] = []
        self._current: Loader | None = None
        self.trained_on: list[Loader] = []

    @property
    def loaders(self) -> list[Loader]:
        return [loader for _, loader in self._known]

    def describe(self, batches: object, marks: Marks) -> Loader | None:
        for reference, known in self._known:
            if reference() is batches:
                return known
        if len(self._known) < _MOST_LOADERS:
            for profiler in self._profilers:
                with suppress(Exception):  # it reads the framework's internals, in the midst of the user's code
                    if loader := profiler.describe(batches, marks):
                        self._known.append((weakref.ref(batches), loader))
                        return loader
        return None

    def trains_on(self, loader: Loader | None) -> None:
        self._current = loader
        if loader and not any(loader is known for known in self.trained_on) and len(self.trained_on) < _MOST_LOADERS:
            self.trained_on.append(loader)

    def count_step(self) -> None:
        if self._current:
            self._current.steps += 1

    def close(self) -> None:
        """Let go of the user's variables."""
        self._namespace = {}

    def name_of(self, value: object) -> str | None:
        names = (name for name, held in list(self._namespace.items()) if held is value and value is not None)
        return next((name for name in names if name.isidentifier() and not name.startswith("_")), None)
