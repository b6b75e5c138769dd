"""Which GPUs a capture waits for, with real PyTorch on the CUDA runtime stand-in."""

import pytest

from tests.support.runtime import runtime_lab  # noqa: F401 - a fixture

pytestmark = [pytest.mark.truth, pytest.mark.timeout(600)]

WATCH = """
import torch
from ipygpu.frameworks.torch.recorder import TorchRecorder
waited, synchronize = [], torch._C._cuda_synchronize
torch._C._cuda_synchronize = lambda: (waited.append(torch.cuda.current_device()), synchronize())
def wait():
    waited.clear()
    TorchRecorder().pending_work()()
    return [waited, torch.cuda.current_device()]
"""


def test_every_gpu_with_a_context_is_waited_for_and_no_other(runtime_lab):  # noqa: F811
    kernel = runtime_lab.kernel("torch")
    kernel.run(WATCH)
    assert kernel.value("[TorchRecorder().pending_work(), torch.cuda.is_initialized()]") == [None, False]
    kernel.run("second = torch.ones(1, device='cuda:1')")
    assert kernel.value("wait()") == [[1], 0]
    kernel.run("first = torch.ones(1, device='cuda:0')")
    assert kernel.value("wait()") == [[0, 1], 0]
    kernel.stop()
