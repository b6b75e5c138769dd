"""Allocator figures and real out-of-memory errors. Each needs a GPU, and the framework's CUDA build beside pytest."""

import importlib.util
import json
from typing import NamedTuple

import pytest

from tests.gpumem.checks import MIB
from tests.gpumem.peak_cases import SET_UP, PeakCases

pytestmark = pytest.mark.gpu
SLACK = 8 * MIB


class Calls(NamedTuple):
    """The framework's documented way to do each thing."""

    start: str
    has_gpu: str
    make: str
    in_use: str
    peak: str
    growth: dict


CALLS = {
    "torch": Calls(
        "import torch",
        "torch.cuda.is_available()",
        "torch.ones(mib * 2**18, device='cuda')",
        "torch.cuda.memory_allocated()",
        "torch.cuda.max_memory_allocated()",
        {},
    ),
    "tensorflow": Calls(
        "import tensorflow as tf",
        "bool(tf.config.list_physical_devices('GPU'))",
        "tf.ones([mib, 2**18])",
        "tf.config.experimental.get_memory_info('GPU:0')['current']",
        "tf.config.experimental.get_memory_info('GPU:0')['peak']",
        {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
    ),
    "jax": Calls(
        "import jax",
        "jax.default_backend() == 'gpu'",
        "jax.numpy.ones((mib, 2**18)).block_until_ready()",
        "jax.devices()[0].memory_stats()['bytes_in_use']",
        "jax.devices()[0].memory_stats()['peak_bytes_in_use']",
        {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
}
every_framework = pytest.mark.parametrize("framework", CALLS)


@pytest.fixture
def start(gpu_lab):
    """Starts kernels on the real driver."""

    def start(framework, **variables):
        if importlib.util.find_spec(framework) is None:
            pytest.skip(f"needs {framework}")
        kernel, calls = gpu_lab.kernel("gpu", **variables), CALLS[framework]
        kernel.run(f"%load_ext ipygpu\n{calls.start}\nmake = lambda mib: {calls.make}")
        if not kernel.value(calls.has_gpu):
            pytest.skip(f"needs a build of {framework} that sees the GPU")
        return kernel

    return start


def account(report):
    return next(device for device in report["devices"] if device["device"] == "cuda:0")


def part(report, *kinds):
    return sum(part["bytes"] or 0 for part in account(report)["parts"] if part["kind"] in kinds)


@every_framework
def test_a_known_allocation_is_named_and_the_account_adds_up(start, framework):
    kernel = start(framework)
    kernel.run("x = make(256); both = [x, x]")
    report = kernel.json("%gpumem")
    assert [(holder["name"], holder["device"], holder["bytes"]) for holder in report["holders"]] == [
        ("x", "cuda:0", 256 * MIB)
    ]
    assert part(report, "tensors") == 256 * MIB
    assert part(report, "tensors", "unnamed") == kernel.value(CALLS[framework].in_use)
    assert account(report)["uuid"]
    assert sum(part["bytes"] or 0 for part in account(report)["parts"]) == account(report)["memory_total"]


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_preallocation_is_reported_and_the_advised_setting_ends_it(start, framework):
    kernel = start(framework, **dict.fromkeys(CALLS[framework].growth))
    kernel.run("x = make(1)")
    preallocating = kernel.json("%gpumem")
    kernel.stop()
    ((variable, value),) = CALLS[framework].growth.items()
    assert [finding["fix"]["commands"] for finding in preallocating["findings"]] == [[f"%env {variable}={value}"]]
    kernel = start(framework, **{variable: value})
    kernel.run("x = make(1)")
    growing = kernel.json("%gpumem")
    assert growing["findings"] == []
    assert part(growing, "free") - part(preallocating, "free") > account(preallocating)["memory_total"] // 4


@every_framework
def test_a_cells_peak_comes_from_the_allocator_and_its_counter_is_left_alone(start, framework):
    kernel = start(framework)
    kernel.run("make(1);")

    def measure(code):
        usages = json.loads(kernel.run(f"%%gpumem --json\n{code}").stream("stdout"))["usage"]
        return next(usage for usage in usages if usage["framework"] == framework)

    high = measure("make(512); kept = make(64)")
    peak = kernel.value(CALLS[framework].peak)
    assert (high["peak"], high["peak_is_sampled"]) == (peak, False)
    assert high["after"] - high["before"] == pytest.approx(64 * MIB, abs=SLACK)
    assert measure("make(32);")["peak_is_sampled"] == (framework != "torch")
    assert kernel.value(CALLS[framework].peak) == peak


@every_framework
def test_free_releases_an_output_and_says_what_the_driver_got(start, framework):
    kernel = start(framework)
    kernel.run("make(256)")
    release = next(
        release for release in kernel.json("%gpumem --free")["freed"]["devices"] if release["device"] == "cuda:0"
    )
    assert release["released"] == pytest.approx(256 * MIB, abs=SLACK)
    if framework == "torch":
        assert release["returned"] >= 256 * MIB
    else:
        assert not release["returned"]
        assert "until the kernel restarts" in release["reason"]


@every_framework
def test_really_running_out_and_failing_again_because_of_the_traceback(start, framework):
    kernel = start(framework)
    kernel.run("""
import gc; gc.disable()
def fill():
    batches = []
    while True:
        batches.append(make(512))
""")
    first = kernel.run("fill()", ok=False).text
    assert "[results-gathered]" in first
    assert "batches in fill" in first
    assert "[hidden-holders]" in kernel.run("x = make(1024)", ok=False).text
    kernel.run("%gpumem --free")
    kernel.run("x = make(1024)")


def test_the_report_starts_no_context(start):
    kernel = start("torch")
    kernel.run("%gpumem --free")
    kernel.run("%%gpumem\npass")
    assert kernel.value("torch.cuda.is_initialized()") is False


class TestThePeak(PeakCases):
    @pytest.fixture
    def kernel(self, start):
        kernel = start("torch")
        kernel.run(SET_UP)
        return kernel
