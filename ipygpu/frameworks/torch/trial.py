"""What `--run` does with it. This runs in the target's interpreter, so it is for Python 3.8 and imports no ipygpu."""

from __future__ import annotations

import importlib
import sys
from typing import Any, Callable


class Trial:
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")

    def start(self) -> bool:
        if self.torch.version.cuda is None:
            return False
        try:
            self.torch.cuda.init()
        except RuntimeError as error:  # is_available() would hide the reason
            print("error:", error, file=sys.stderr)
            return False
        self.torch.zeros(1, device="cuda")
        return True

    def compute(self, operation: str, left: Any, right: Any, gpu: bool) -> Any:
        left, right = (self.torch.tensor(values, device="cuda" if gpu else "cpu") for values in (left, right))
        if operation == "matrix product":
            return (left @ right).flatten().tolist()
        return self.torch.conv2d(left.permute(0, 3, 1, 2), right.permute(3, 2, 0, 1)).flatten().tolist()

    def profile(self, folder: str, work: Callable[[], object]) -> int:
        with importlib.import_module("torch.profiler").profile() as profiler:
            work()
        return sum(event.device_type.name == "CUDA" for event in profiler.events())
