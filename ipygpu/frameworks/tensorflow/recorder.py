"""TensorFlow's profiler."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ipygpu.profiling.recorders import AlreadyRunningError, EndStep, begin_xla_step
from ipygpu.system.introspection import peek

tf = importlib.import_module("tensorflow")
_CONTEXT = "tensorflow.python.eager.context"


class Recorder:
    stops_from_any_thread = True

    def start(self, folder: Path) -> None:
        try:
            tf.profiler.experimental.start(str(folder))
        except tf.errors.AlreadyExistsError:
            raise AlreadyRunningError("tf.profiler.experimental.stop()") from None

    def stop(self) -> None:
        tf.profiler.experimental.stop()

    def backlog(self) -> Callable[[], object] | None:
        return (
            getattr(tf.test.experimental, "sync_devices", None) if self.uses_gpu() and tf.executing_eagerly() else None
        )

    def runtime_starter(self) -> tuple[object, str] | None:
        return None if peek(_CONTEXT, "_context", "_initialized") else (peek(_CONTEXT, "Context"), "ensure_initialized")

    def begin_step(self, number: int) -> EndStep:
        return begin_xla_step(self.annotate("train"), number)

    def annotate(self, name: str) -> AbstractContextManager[object]:
        annotation: AbstractContextManager[object] = tf.profiler.experimental.Trace(name)
        return annotation

    def watch_optimizers(self, on_step: Callable[[], None]) -> Callable[[], None]:
        return lambda: None  # inside a tf.function, Python does not see them run

    def uses_gpu(self) -> bool:
        # Asking TensorFlow itself would start its runtime.
        devices = peek(_CONTEXT, "_context", "_logical_devices")
        return isinstance(devices, list) and any(device.device_type == "GPU" for device in devices)
