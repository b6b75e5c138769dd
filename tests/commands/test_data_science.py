"""In a large, ordinary environment, each library is as the check says."""

import pytest

from tests.support.lab import faults
from tests.truth import data_science

pytestmark = [pytest.mark.commands, pytest.mark.timeout(1200), pytest.mark.parametrize("installer", ["uv"])]
JUDGED = (
    "bitsandbytes",
    "cupy",
    "keras",
    "lightgbm",
    "numba",
    "onnxruntime",
    "torchaudio",
    "torchvision",
    "triton",
    "xgboost",
)


def test_there_is_no_false_alarm(user):
    user.env = data_science.get()
    user.has_no_toolkit()
    user.lab.env["KERAS_BACKEND"] = "torch"
    assert len(user.versions()) >= 300
    assert {"nvidia-nccl-cu12", "nvidia-nccl-cu13"} <= user.versions().keys()

    report = user.check()
    assert report["frameworks"]["torch"]["gpu"] == "ready"
    states = {name: status["gpu"] for name, status in report["libraries"].items()}
    assert states.keys() == data_science.GPU_PACKAGES.keys() - {"torch"}
    warned = [finding["library"] for finding in report["findings"] if finding["severity"] != "info"]
    assert (faults(report), warned) == (["library-unreachable"], ["onnxruntime"])
    real = {name: "blocked" if user.error_in(name) else "ready" for name in JUDGED}
    assert states == real | {"catboost": "unknown", "peft": "unknown"}

    # PyTorch's import loads what ONNX Runtime lacks, so the warning has to go with it.
    user.lab.register("ml", user.env.python)
    kernel = user.lab.kernel("ml", **user.with_ipygpu())
    kernel.run("%load_ext ipygpu\nimport sys; before = set(sys.modules)")
    assert faults(kernel.json("%gpucheck")) == ["library-unreachable"]
    assert not set(kernel.value("list(set(sys.modules) - before)")) & set(data_science.GPU_PACKAGES)
    kernel.run("import torch")
    assert faults(kernel.json("%gpucheck")) == []
    user.has_gpu_in("torch")
