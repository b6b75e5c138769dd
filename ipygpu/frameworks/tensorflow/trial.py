"""What `--run` does with it. This runs in the target's interpreter, so it is for Python 3.8 and imports no ipygpu."""

from __future__ import annotations

import importlib
from typing import Any, Callable


class Trial:
    def __init__(self) -> None:
        self.tf = importlib.import_module("tensorflow")

    def start(self) -> bool:
        self.tf.config.list_physical_devices("GPU")
        return bool(self.tf.config.list_logical_devices("GPU"))

    def compute(self, operation: str, left: Any, right: Any, gpu: bool) -> Any:
        self.tf.config.set_soft_device_placement(False)
        with self.tf.device("/GPU:0" if gpu else "/CPU:0"):
            left, right = self.tf.constant(left), self.tf.constant(right)
            if operation == "matrix product":
                return self.tf.matmul(left, right).numpy().ravel().tolist()
            return self.tf.nn.conv2d(left, right, 1, "VALID").numpy().ravel().tolist()

    def profile(self, folder: str, work: Callable[[], object]) -> None:
        with self.tf.profiler.experimental.Profile(folder):
            work()
