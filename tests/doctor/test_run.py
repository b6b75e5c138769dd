"""`--run`. The marked tests use real frameworks; the rest stage an import that fails."""

import sys

import pytest

import ipygpu
from tests.support import layouts
from tests.support.lab import evidence, faults

STAGES = ["import", "device start", "matrix product", "convolution", "profile"]


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("raise ImportError('no such symbol')", "run-failed", "ImportError: no such symbol"),
        (
            "import os, sys; print('F check failed', file=sys.stderr, flush=True); os.abort()",
            "run-failed",
            "F check failed",
        ),
        ("import os; os._exit(0)", "run-failed", "ended early"),
        ("import time; time.sleep(100)", "run-inconclusive", "did not answer within 8 s"),
    ],
)
def test_an_import_that_goes_wrong(lab, env, source, code, words):
    layouts.write(env.site / "tensorflow/__init__.py", source)
    report = lab.check(env, "--run", "--timeout", "2")
    assert faults(report) == [code]
    assert "its import" in report["findings"][0]["title"]
    assert words in evidence(report)
    assert list(lab.work.iterdir()) == list(lab.temporary.iterdir()) == []


def test_the_child_gets_the_library_path_that_the_kernel_started_with(lab, env):
    layouts.write(env.site / "tensorflow/__init__.py", "import os; raise ValueError(os.environ['LD_LIBRARY_PATH'])")
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run("%env LD_LIBRARY_PATH=/too/late")
    assert evidence(kernel.json("%gpucheck --run")) == f"error: ValueError: {lab.driver}"


@pytest.mark.frameworks
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_a_real_framework_runs_on_the_cpu(lab, cpu_builds, framework):
    report = lab.check(cpu_builds, "--run", "--framework", framework, STANDIN="count=0")
    trial = report["facts"]["trials"][framework]
    assert (list(trial["seconds"]), trial["failure"]) == (STAGES, None)
    assert (trial["on_gpu"], trial["gpu_events"]) == (False, 0)
    assert trial["differences"] == {"matrix product": 0, "convolution": 0}
    assert report["frameworks"][framework]["gpu"] == "blocked"
    assert list(lab.work.iterdir()) == list(lab.temporary.iterdir()) == []


@pytest.mark.frameworks
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "code",
    [
        "import torch; torch.zeros(1).cuda()",
        "import jax; jax.devices('gpu')",
        "import tensorflow as tf; tf.config.set_soft_device_placement(False)\nwith tf.device('/GPU:0'): tf.ones(3) + 1",
    ],
    ids=["torch", "jax", "tensorflow"],
)
def test_a_cpu_builds_real_error_gets_a_note(lab, cpu_env, code):
    kernel = lab.kernel_in(cpu_env)
    if "torch" in code and kernel.value("__import__('torch').version.cuda"):
        pytest.skip("pip's sources gave a CUDA build of torch")
    assert "is a CPU-only build" in kernel.run(code, ok=False).text


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_a_framework_that_is_ready_runs_on_the_real_gpu(framework):
    """For the frameworks installed beside the tests."""
    status = ipygpu.check(python=sys.executable, framework=framework).frameworks.get(framework)
    if status is None or status.gpu != "ready":
        pytest.skip(f"needs a GPU, and a {framework} that is ready for it")
    report = ipygpu.check(python=sys.executable, framework=framework, run=True)
    trial = report.to_dict()["facts"]["trials"][framework]
    assert (trial["on_gpu"], trial["failure"]) == (True, None)
    assert max(trial["differences"].values()) < 0.01
    assert trial["gpu_events"] or "cupti-refused" in [finding.code for finding in report.findings]
    assert " ran on " in report.summary
