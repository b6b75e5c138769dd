"""Public captures from real GPUs, against the answers that their own projects give."""

import os
from pathlib import Path

import pytest

import ipygpu


def known(name):
    if not os.environ.get("IPYGPU_TRACES"):
        pytest.skip("set IPYGPU_TRACES to a folder with the public captures (see CONTRIBUTING.md)")
    return ipygpu.load_profile(Path(os.environ["IPYGPU_TRACES"], name)).to_dict()


def near(value):
    return pytest.approx(value, rel=0.01)


def test_tensorflow_on_several_gpus():
    found = known("tf_gpu_multiworker.xplane.pb")
    assert [device["name"] for device in found["devices"]] == ["GPU 1", "GPU 4", "GPU 6"]
    kernels = sum(gpu["kernel_count"] for gpu in found["devices"])
    assert kernels + sum(copy["count"] for copy in found["copies"]) == 1556
    assert found["steps"]["mean_ms"] == near(21.3)
    assert found["steps"]["mean_ms"] * found["breakdown"]["device"] == near(14.9)
    assert found["peak_memory"]["GPU_4_bfc"] == 6_208_853_760


def test_jax():
    found = known("jax_mi300_conv_legacy.xplane.pb")
    assert {gpu["name"]: gpu["busy_ms"] for gpu in found["devices"]} == {
        "GPU 7": near(3.586493),
        "GPU 0": near(0.889028),
    }
    assert (found["framework"], found["steps"]) == ("jax", None)


def test_tiny_kernels_leave_the_gpu_idle():
    found = known("torch_h100_bert_small.json.gz")
    assert [(gpu["kernel_count"], gpu["busy_ms"]) for gpu in found["devices"]] == [(60, near(0.309438))]
    assert found["bottleneck"] == "host"


@pytest.mark.parametrize(
    ("workers", "kernels", "step", "gpu", "waiting", "bottleneck"),
    [(0, 8772, 177.592, 100.593, 0.3337, "input"), (4, 8868, 141.068, 102.403, 0.0084, "device")],
)
def test_resnet(workers, kernels, step, gpu, waiting, bottleneck):
    found = known(f"torch_resnet50_workers{workers}.pt.trace.json.gz")
    assert [(gpu["kernel_count"], gpu["busy_ms"] / 6) for gpu in found["devices"]] == [(kernels, near(gpu))]
    steps = found["steps"]
    assert (steps["count"], steps["mean_ms"], steps["input_fraction"]) == (6, near(step), near(waiting))
    assert found["bottleneck"] == bottleneck


def test_no_gpu_work():
    found = known("torch_hta_cpu_only.json.gz")
    assert found["devices"] == []
    assert found["findings"][0]["code"] == "cpu-only"
