"""`%gpupick`, judged by the GPUs that the real frameworks then use."""

import json

import pytest

from tests.picking.machines import uuid
from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture

INSTALLS = ("tensorflow-2.21", "jax")
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]
NAMED = "count=3;gpu0.name=Zero;gpu1.name=One;gpu2.name=Two;gpu0.used_mib=16000;gpu2.used_mib=9000"
VALUE = "__import__('os').environ.get('CUDA_VISIBLE_DEVICES')"
IMPORT = {"tensorflow": "import tensorflow as tf", "jax": "import jax"}
LIST = {"tensorflow": "gpus = tf.config.list_physical_devices('GPU')", "jax": "jax.devices()"}
TENSORFLOW_NAMES = "[tf.config.experimental.get_device_details(gpu)['device_name'] for gpu in gpus]"


def outcome(kernel, *, ok):
    return json.loads(kernel.run("%gpupick --json", ok=ok).stream("stdout"))["outcome"]


@pytest.fixture
def framework(install):
    return install.partition("-")[0]


@pytest.fixture
def start(lab, env):
    lab.env |= {"STANDIN": NAMED, "LD_LIBRARY_PATH": lab.library_path(*env.library_folders)}
    return lambda **variables: lab.kernel_in(env.with_ipygpu(), **variables)


@pytest.mark.parametrize(("order", "value"), [("", "1"), (";gpu1.speed=1", uuid(1))], ids=["indices", "UUIDs"])
def test_it_lists_only_the_picked_gpu(start, framework, order, value):
    kernel = start(STANDIN=NAMED + order)
    kernel.run(IMPORT[framework])  # an import alone is not too late
    assert kernel.json("%gpupick")["value"] == value
    kernel.run(LIST[framework])
    if framework == "tensorflow":
        assert kernel.value(TENSORFLOW_NAMES) == ["One"]
    # JAX makes no device over the stand-in, but it does start CUDA.
    kernel.run("from ipygpu.nvidia import libcuda")
    assert kernel.value("libcuda.device_uuids()") == {"cuda:0": uuid(1).removeprefix("GPU-")}
    assert outcome(kernel, ok=True) == "kept"


def test_it_is_too_late_after_a_listing(start, framework):
    kernel = start()
    kernel.run(f"{IMPORT[framework]}\n{LIST[framework]}")
    assert (outcome(kernel, ok=False), kernel.value(VALUE)) == ("too-late", None)


def test_it_is_too_late_after_a_listing_that_found_none(start, framework):
    kernel = start(CUDA_VISIBLE_DEVICES="-1")
    kernel.run(f"{IMPORT[framework]}\n{LIST[framework]}")
    kernel.run("import os; del os.environ['CUDA_VISIBLE_DEVICES']")
    assert (outcome(kernel, ok=False), kernel.value(VALUE)) == ("too-late", None)


def test_pytorch_allocates_on_the_picked_gpu(runtime_lab):  # noqa: F811
    machine = Machine(runtime_lab, 2048, 4096, 1024, **{"gpu1.speed": 1})
    kernel = machine.kernel()
    assert kernel.value("__import__('torch').cuda.device_count()") == 3  # it asks NVML, and starts nothing
    with machine.hold(3000, gpu=0):  # CUDA's first, which is NVML's GPU 1
        cells = "%gpupick --min-free 1.5\nimport torch\nweights = torch.empty(2**28, device='cuda')"
        kernel.run(cells)
        assert kernel.value("[torch.cuda.device_count(), torch.cuda.mem_get_info()[1] >> 20]") == [1, 2048]
        kernel.run("del weights")
        assert "as picked earlier" in kernel.run(cells).text


def test_it_is_too_late_once_pytorch_has_looked(runtime_lab):  # noqa: F811
    kernel = Machine(runtime_lab, 2048, 4096).kernel()
    kernel.run("import torch; torch.cuda.is_available()")
    assert (outcome(kernel, ok=False), kernel.value(VALUE)) == ("too-late", None)
    kernel.run("%env CUDA_VISIBLE_DEVICES=1")
    assert kernel.value("torch.cuda.mem_get_info(0)[1] >> 20") == 2048, "the variable has indeed no effect"


def test_pytorch_that_was_imported_with_no_gpu_gets_a_warning(runtime_lab):  # noqa: F811
    kernel = Machine(runtime_lab, 2048).kernel(CUDA_VISIBLE_DEVICES="")
    kernel.run("import os, torch; torch.cuda.is_available()")
    kernel.run("del os.environ['CUDA_VISIBLE_DEVICES']")
    assert "PyTorch was imported while every GPU was hidden" in kernel.run("%gpupick").text
    assert not kernel.value("torch.cuda.is_available()")
