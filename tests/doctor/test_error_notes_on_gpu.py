"""The notes under errors that a real GPU raises. Each needs PyTorch's CUDA build beside pytest."""

import importlib.util

import pytest

pytestmark = pytest.mark.gpu


@pytest.fixture
def kernel(gpu_lab):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    kernel = gpu_lab.kernel("gpu")
    kernel.run("%load_ext ipygpu\nimport multiprocessing, torch")
    if not kernel.value("torch.version.cuda"):
        pytest.skip("needs a CUDA build of PyTorch")
    return kernel


def test_a_fork_then_two_devices_then_a_missing_gpu(kernel):
    number = kernel.run("torch.cuda.is_available()").reply["execution_count"]
    kernel.run("def work(_): torch.ones(1).cuda()")
    fork = "with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(work, [1])"
    assert f"Cell {number} started CUDA" in kernel.run(fork, ok=False).text

    kernel.run("net, x = torch.nn.Conv2d(3, 2, 1), torch.ones(1, 3, 8, 8, device='cuda')")
    assert "`net` is on the CPU and `x` is on cuda:0." in kernel.run("net(x)", ok=False).text
    assert "`x` is float32 and `net` is float16." in kernel.run("net.cuda().half()\nnet(x)", ok=False).text
    assert "`x` is on cuda:0, and NumPy" in kernel.run("x.numpy()", ok=False).text
    assert "asks for cuda:99" in kernel.run("x.to('cuda:99')", ok=False).text


def test_blocking_launches_show_the_line_of_a_device_side_assert(kernel):
    code = """
import sys, torch
def cause(): return torch.nn.functional.nll_loss(torch.ones(1, 2).cuda(), torch.tensor([5]).cuda())
cause().item()"""
    note = kernel.run(code, ok=False)
    assert "[device-side-assert]" in note.text
    assert "[device-side-assert]" in kernel.run("torch.ones(1).cuda().sum().item()", ok=False).text

    kernel.restart()
    kernel.run("%load_ext ipygpu\n" + note.displays[-1]["text/plain"].splitlines()[-1].strip())
    assert "this traceback shows it" in kernel.run(code, ok=False).text
    assert kernel.value("sys.last_traceback.tb_next.tb_next.tb_frame.f_code.co_name") == "cause"
