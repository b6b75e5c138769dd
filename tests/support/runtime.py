"""Real PyTorch on the CUDA runtime stand-in, where it puts tensors on GPUs that are not there."""

import functools
import subprocess
import sys
import tempfile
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


@functools.cache
def _built(session_folder):
    """The stand-in and an environment for its kernels, made once for all modules."""
    needs.program("cc", "gcc")
    torch, built = installs.get("torch-2.14.1"), session_folder / "runtime-standin"
    subprocess.run(["sh", Path(__file__).parents[1] / "standin/build_runtime.sh", torch.site, built], check=True)
    env = Env.create(built / "ml").with_ipygpu()
    (env.site / "packages.pth").write_text(f"{torch.site}\n{_accelerate().site}\n{trainers.get().site}\n")
    return built, env


def new_lab(session_folder, root):
    built, env = _built(session_folder)
    lab = Lab(root, built / "lib")
    lab.env |= {"LD_PRELOAD": str(built / "libruntime.so"), "STANDIN": "count=2"}
    lab.register("torch", env.python)
    return lab


@pytest.fixture(scope="module")
def runtime_lab(request, tmp_path_factory):
    """A lab with two GPUs. Its kernel "torch" has real PyTorch, Accelerate, Transformers and Lightning."""
    if "torch-2.14.1" not in installs.chosen(request.config):
        pytest.skip("add torch-2.14.1 to --installs")
    lab = new_lab(tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()


class Machine:
    """GPUs in a `runtime_lab`, which the kernels and processes that are started here share.

    `Machine(lab, 2048, 1024, copy_all=1)` has GPUs of 2048 and 1024 MiB. The keywords are scenario keys.
    """

    def __init__(self, lab, *sizes_mib, **scenario):
        self._lab = lab
        self._folder = Path(tempfile.mkdtemp(dir=lab.root))
        sizes = {f"gpu{gpu}.total_mib": size for gpu, size in enumerate(sizes_mib)}
        self._scenario = {"count": len(sizes), **sizes, **scenario}
        self.variables = {
            "STANDIN": None,
            "STANDIN_FILE": self._folder / "scenario",
            "STANDIN_LEDGER": self._folder / "ledger",
        }
        self.set()

    def set(self, **changes):
        """Goes back to the first scenario, with these changes. Processes that are running see it at once."""
        draft = self._folder / "draft"
        draft.write_text("\n".join(f"{key}={value}" for key, value in (self._scenario | changes).items()))
        draft.replace(self.variables["STANDIN_FILE"])

    def kernel(self, **variables):
        """A kernel that has loaded ipygpu, and has not yet imported PyTorch."""
        kernel = self._lab.kernel("torch", **self.variables | variables)
        kernel.run("%load_ext ipygpu")
        return kernel

    def hold(self, mib=None, gpu=0):
        """Another process, which holds `mib` MiB with its context, or else all that is free. It needs no PyTorch."""
        process = self._lab.start(sys.executable, "-I", "-S", "-c", _HOLD, gpu, mib or 0, **self.variables)
        assert process.stdout.readline() == "held\n", process.stderr.read()
        return Holder(process)


class Holder:
    """A process that holds GPU memory until `end()`, the end of a `with` block, or the end of the lab."""

    def __init__(self, process):
        self._process = process
        self.pid = process.pid

    def end(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()


_HOLD = """
import sys
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, free, total = CDLL(None), c_size_t(), c_size_t()
gpu, wanted = int(sys.argv[1]), int(sys.argv[2]) << 20
cuda.cudaGetDeviceCount(byref(c_size_t()))
CDLL("libcuda.so.1").standin_memory(gpu, byref(free), byref(total))
before = free.value
assert cuda.cudaSetDevice(gpu) == 0, "no room for a context"
cuda.cudaMemGetInfo(byref(free), byref(total))
rest = wanted - (before - free.value) if wanted else free.value
assert rest >= 0, "a context alone takes more than that"
assert cuda.cudaMalloc(byref(c_void_p()), c_size_t(rest)) == 0, "no room"
print("held", flush=True)
input()
"""
