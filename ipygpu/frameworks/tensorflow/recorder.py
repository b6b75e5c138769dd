"""Recording with TensorFlow's own profiler. Importing this imports TensorFlow."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ipygpu.frameworks.base.profiler import AlreadyRunningError
from ipygpu.frameworks.base.xla_recorder import XlaRecorder
from ipygpu.system.introspection import peek

tf = importlib.import_module("tensorflow")
_CONTEXT = "tensorflow.python.eager.context"


class TensorFlowRecorder(XlaRecorder):
    def start(self, folder: Path) -> None:
        try:
            tf.profiler.experimental.start(str(folder))
        except tf.errors.AlreadyExistsError:
            raise AlreadyRunningError("tf.profiler.experimental.stop()") from None

    def stop(self) -> None:
        tf.profiler.experimental.stop()

    def pending_work(self) -> Callable[[], object] | None:
        if self.uses_gpu() and tf.executing_eagerly():
            return getattr(tf.test.experimental, "sync_devices", None)
        return None

    def runtime_starter(self) -> tuple[object, str] | None:
        return None if peek(_CONTEXT, "_context", "_initialized") else (peek(_CONTEXT, "Context"), "ensure_initialized")

    def annotate(self, name: str) -> AbstractContextManager[object]:
        annotation: AbstractContextManager[object] = tf.profiler.experimental.Trace(name)
        return annotation

    def uses_gpu(self) -> bool:
        # Asking TensorFlow itself would start its runtime.
        devices = peek(_CONTEXT, "_context", "_logical_devices")
        return isinstance(devices, list) and any(device.device_type == "GPU" for device in devices)
