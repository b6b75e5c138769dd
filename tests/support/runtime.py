"""Real PyTorch on the CUDA runtime stand-in, where it puts tensors on GPUs that are not there."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.envs import Env
from tests.support.lab import Lab
from tests.truth import installs, trainers


def _accelerate():
    def build(prefix, package, requirements):
        installs.with_uv(prefix, None, requirements)
        # Without its requirements, one of which would be a second PyTorch.
        install = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", prefix, "--no-deps", package]
        subprocess.run(install, check=True)

    return installs.cached(
        "accelerate", build, "accelerate==1.16.0", ["huggingface_hub", "numpy", "pyyaml", "safetensors"]
    )


@pytest.fixture(scope="module")
def runtime_lab(request, tmp_path_factory):
    """A lab with two GPUs. Its kernel "torch" has real PyTorch, Accelerate, Transformers and Lightning."""
    if "torch-2.14.1" not in installs.chosen(request.config):
        pytest.skip("add torch-2.14.1 to --installs")
    needs.program("cc", "gcc")
    torch, built = installs.get("torch-2.14.1"), tmp_path_factory.mktemp("runtime")
    subprocess.run(["sh", Path(__file__).parents[1] / "standin/build_runtime.sh", torch.site, built], check=True)
    lab = Lab(tmp_path_factory.mktemp("lab"), built / "lib")
    lab.env |= {"LD_PRELOAD": str(built / "libruntime.so"), "STANDIN": "count=2"}
    env = Env.create(lab.root / "ml").with_ipygpu()
    (env.site / "packages.pth").write_text(f"{torch.site}\n{_accelerate().site}\n{trainers.get().site}\n")
    lab.register("torch", env.python)
    yield lab
    lab.close()
