"""Really runs a framework: `run_framework.py TRIAL_SCRIPT SCRATCH [LIBRARY...]`.

It multiplies and convolves on the GPU (or the CPU where none is listed), compares with the CPU, and takes
a tiny profile. Each stage is announced first, so that a crash or a hang can be placed.
"""

from __future__ import annotations

import ctypes
import glob
import importlib.util
import json
import os
import sys
import time
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Protocol

SIZE, CHANNELS, WINDOW = 64, 8, 3
seconds: dict[str, float] = {}


class Trial(Protocol):
    """The class of this name in a framework's trial script. Making one imports the framework."""

    def start(self) -> bool:
        """Start its runtime, and say whether that is on a GPU."""

    def compute(self, operation: str, left: Any, right: Any, gpu: bool) -> Any:
        """The "matrix product" or the "convolution" (NHWC by HWIO) of nested lists, as a flat list."""

    def profile(self, folder: str, work: Callable[[], object]) -> int | None:
        """Capture `work`. Return the number of GPU events, or None after writing an .xplane.pb under `folder`."""


def load_trial(path: str) -> Trial:
    spec: Any = importlib.util.spec_from_file_location("ipygpu_trial", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    trial: Trial = module.Trial()
    return trial


def say(**record: object) -> None:
    print("\n@ipygpu " + json.dumps(record), flush=True)


@contextmanager
def stage(name: str) -> Iterator[None]:
    say(stage=name)
    start = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - start
    say(seconds=seconds)


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The length-delimited fields of a protobuf message. The target may have no protobuf."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        number, kind = divmod(varint(), 8)
        length = varint() if kind in (0, 2) else 8 if kind == 1 else 4
        if kind == 2:
            yield number, message[position : position + length]
        position += length if kind else 0


def xspace_gpu_events(folder: str) -> int:
    """Also logs the capture's own errors and warnings: the profiler raises nothing when CUPTI fails."""
    events = 0
    for path in glob.glob(os.path.join(glob.escape(folder), "**", "*.xplane.pb"), recursive=True):
        with open(path, "rb") as file:
            space = list(fields(file.read()))
        for number, value in space:
            if number in (2, 3):
                print("capture error:", value.decode(errors="replace"), file=sys.stderr)
            plane = list(fields(value)) if number == 1 else []
            if any(key == 2 and name.startswith(b"/device:GPU") for key, name in plane):
                events += sum(key == 4 for part, line in plane if part == 3 for key, _ in fields(line))
    return events


def sample(*shape: int, seed: int = 1) -> Any:
    """Nested lists of varied numbers, since the target may have no numpy."""
    if not shape:
        return seed * 7919 % 101 / 50.0 - 1.0
    return [sample(*shape[1:], seed=seed * 31 + index) for index in range(shape[0])]


def main(trial_script: str, scratch: str, *libraries: str) -> None:
    operands = {
        "matrix product": (sample(SIZE, SIZE), sample(SIZE, SIZE, seed=2)),
        "convolution": (sample(1, 16, 16, CHANNELS), sample(WINDOW, WINDOW, CHANNELS, CHANNELS)),
    }
    with stage("import"):
        for library in libraries:
            ctypes.CDLL(library)
        framework = load_trial(trial_script)
    with stage("device start"):
        gpu = framework.start()
        say(on_gpu=gpu)
    differences = {}
    for operation, (left, right) in operands.items():
        with stage(operation):
            result = framework.compute(operation, left, right, gpu)
        expected = framework.compute(operation, left, right, False)
        errors = [abs(got - wanted) for got, wanted in zip(result, expected)]
        is_finite = all(error < float("inf") for error in errors)  # false for NaN too
        differences[operation] = max(errors) / max(map(abs, expected)) if is_finite else 1.0
        say(differences=differences)
    with stage("profile"):
        events = framework.profile(
            scratch, lambda: framework.compute("matrix product", *operands["matrix product"], gpu)
        )
        say(gpu_events=xspace_gpu_events(scratch) if events is None else events)
    say(done=True)


if __name__ == "__main__":
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        main(*sys.argv[1:])
    except Exception as error:  # noqa: BLE001 - any failure of the framework is the answer
        say(error=f"{type(error).__name__}: {error}"[:600])
    sys.stderr.flush()
    os._exit(0)
