"""Keras."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipygpu.frameworks.base.framework import Framework

if TYPE_CHECKING:
    from ipygpu.frameworks.base.batches import BatchTrials
    from ipygpu.frameworks.base.memory import Memory
    from ipygpu.frameworks.base.profiler import Profiler


class Keras(Framework):
    name = "keras"
    title = "Keras"
    is_front_end = True

    def memory(self) -> Memory:
        from ipygpu.frameworks.keras.memory import KerasMemory

        return KerasMemory()

    def batch_trials(self) -> BatchTrials:
        from ipygpu.frameworks.keras.batches import KerasBatchTrials

        return KerasBatchTrials()

    def profiler(self) -> Profiler:
        from ipygpu.frameworks.keras.profiler import KerasProfiler

        return KerasProfiler()


FRAMEWORK = Keras()
