"""The few calls of TensorFlow that `--run` makes, with a GPU that misbehaves as `behaviour.json` says.

For each operation, that file gives a factor by which the GPU's result is off, or the text of an error to raise.
"""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

_HERE = Path(__file__).parent
_BEHAVIOUR = json.loads((_HERE / "behaviour.json").read_text())
_devices = ["/CPU:0"]


class _Tensor(list):
    def numpy(self):
        return self

    ravel = tolist = numpy


def _compute(operation):
    factor = _BEHAVIOUR.get(operation, 1) if "GPU" in _devices[-1] else 1
    if isinstance(factor, str):
        raise RuntimeError(factor)
    return _Tensor([2.0, -8.0 * factor, 4.0])


@contextmanager
def device(name):
    _devices.append(name)
    yield
    _devices.pop()


@contextmanager
def _profile(folder):
    yield
    run = Path(folder, "plugins/profile/run")
    run.mkdir(parents=True)
    shutil.copy(_HERE / "capture", run / "host.xplane.pb")


def constant(values):
    return values


def matmul(*_):
    return _compute("matmul")


nn = SimpleNamespace(conv2d=lambda *_: _compute("conv2d"))
profiler = SimpleNamespace(experimental=SimpleNamespace(Profile=_profile))
config = SimpleNamespace(
    list_physical_devices=lambda kind: [kind],
    list_logical_devices=lambda kind: [kind],
    set_soft_device_placement=lambda _: None,
)
