"""`%gpucheck` and `%gpufix` in real kernels, on TensorFlow 2.21.0, compared with what TensorFlow then does."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.envs import Env
from tests.support.lab import evidence, faults
from tests.truth import installs

INSTALLS = "tensorflow-2.21.0"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]
GPUS = "len(__import__('tensorflow').config.list_physical_devices('GPU'))"
CUDA_FILES = (
    "sorted({line.split()[-1] for line in open('/proc/self/maps') if '/nvidia/' in line or 'libcuda.' in line})"
)


@pytest.fixture
def env(env):
    return env.with_ipygpu()


@pytest.fixture
def cusolver(env):
    return env.site / "nvidia/cusolver/lib"


@pytest.fixture
def healthy(env, cusolver):
    """A link to cuSOLVER from a folder that this release does search."""
    (env.site / "nvidia/cublas/lib/libcusolver.so.11").symlink_to(cusolver / "libcusolver.so.11")
    return env


@pytest.fixture
def conda_base():
    python = f"python={sys.version_info.major}.{sys.version_info.minor}"
    return installs.cached(f"conda-{python}", installs.with_conda, [python])


@pytest.fixture
def conda(lab, env, conda_base):
    """A real conda environment that holds this TensorFlow, and needs its activation to reach cuSOLVER."""
    conda = installs.clone(conda_base, lab.root / "conda")
    for path in env.site.iterdir():
        if not (conda.site / path.name).exists():
            path.rename(conda.site / path.name)
    conda.on_activation(f'export LD_LIBRARY_PATH="{conda.site}/nvidia/cusolver/lib:$LD_LIBRARY_PATH"')
    (conda.prefix / "conda-meta/state").write_text(json.dumps({"env_vars": {"PROJECT_TOKEN": "s3cret"}}))
    return conda


def lists_the_gpu_in_the_saved_kernel(lab, kernel, **variables):
    """With no ipygpu code run. Afterwards, undoing leaves the kernel folders as they were."""
    before = lab.snapshot()
    name = kernel.json("%gpufix --save")["kernel"]
    saved = lab.kernel(name, **variables)
    assert saved.value(GPUS) == 1
    assert saved.value("'ipygpu' in __import__('sys').modules") is False
    assert b"s3cret" not in b"".join(filter(None, lab.snapshot().values()))
    kernel.run("%gpufix --undo")
    assert lab.snapshot() == before
    return saved


def test_a_healthy_install_is_clean_and_untouched(lab, healthy):
    kernel = lab.kernel_in(healthy, LD_LIBRARY_PATH=f"/usr/local/nvidia/lib:{lab.driver}")
    variables = kernel.value("dict(__import__('os').environ)")
    report = kernel.json("%gpucheck")
    kernel.run("%gpucheck")
    assert (report["verdict"], report["frameworks"]["tensorflow"]["gpu"]) == ("ok", "ready")
    assert kernel.value(CUDA_FILES) == []
    assert kernel.value("[name for name in __import__('sys').modules if name.startswith('tensorflow')]") == []
    assert kernel.value("dict(__import__('os').environ)") == variables
    assert kernel.value(GPUS) == 1
    assert kernel.json("%gpucheck")["verdict"] == "ok"
    kernel.run("import tensorflow as tf; tf.config.set_visible_devices([], 'GPU')")
    assert faults(kernel.json("%gpucheck")) == ["gpu-disabled"]


def test_opencv_rewriting_the_library_path_is_no_fault(lab, healthy):
    opencv = installs.cached("opencv", installs.with_uv, None, ["opencv-python-headless"])
    (healthy.site / "zz_opencv.pth").write_text(str(opencv.site))
    kernel = lab.kernel_in(healthy)
    kernel.run("import cv2, os")
    assert kernel.value("os.environ['LD_LIBRARY_PATH']") != str(lab.driver)
    assert faults(kernel.json("%gpucheck")) == []


def test_a_terminal_in_condas_base_is_no_fault(lab, healthy, conda_base):
    lab.bashrc(f'eval "$({needs.program("micromamba")} shell hook -s bash)"; micromamba activate {conda_base.prefix}')
    report = lab.kernel_in(healthy).json("%gpucheck")
    assert report["facts"]["terminal"]["interpreter"]["prefix"] == str(conda_base.prefix)
    assert faults(report) == []


def test_the_terminal_has_the_driver(lab, healthy):
    lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
    kernel = lab.kernel_in(healthy, LD_LIBRARY_PATH=None)
    report = kernel.json("%gpucheck")
    assert faults(report) == ["path-not-inherited"]
    assert "libcuda.so.1" in evidence(report)
    lists_the_gpu_in_the_saved_kernel(lab, kernel, LD_LIBRARY_PATH=None)
    assert kernel.value(GPUS) == 0


def test_the_driver_can_be_repaired_after_the_import(lab, healthy):
    lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
    kernel = lab.kernel_in(healthy, LD_LIBRARY_PATH=None)
    kernel.run("import tensorflow")
    assert kernel.json("%gpufix")["status"] == "repaired"
    assert kernel.value(GPUS) == 1


def test_the_terminal_has_cupti(lab, healthy):
    folder = healthy.move("libcupti.so*", lab.root / "cuda/extras/CUPTI/lib64")
    lab.bashrc(f"export LD_LIBRARY_PATH={folder}")
    kernel = lab.kernel_in(healthy)
    report = kernel.json("%gpucheck")
    assert (faults(report), report["verdict"]) == (["path-not-inherited"], "warning")
    assert kernel.value(GPUS) == 1
    assert kernel.json("%gpufix")["report"]["verdict"] == "ok"
    kernel.run("import tensorflow as tf\nwith tf.profiler.experimental.Profile('logs'): pass")
    assert kernel.value("{line.split()[-1] for line in open('/proc/self/maps') if 'libcupti' in line}.pop()") == str(
        folder / "libcupti.so.12"
    )


def test_a_capture_leaves_a_missing_cupti_repairable(lab, healthy):
    folder = healthy.move("libcupti.so*", lab.root / "cuda/extras/CUPTI/lib64")
    kernel = lab.kernel_in(healthy)
    lab.bashrc(f"export LD_LIBRARY_PATH={folder}")
    mapped = "sorted({line.split()[-1] for line in open('/proc/self/maps') if 'libcupti' in line})"
    capture = "%%gpuprofile\nimport tensorflow as tf\nran = sum([1])"
    assert "%gpufix" in kernel.run(f"{capture}\n__import__('time').sleep(0.3)").displays[0]["text/plain"]
    assert (kernel.value("ran"), kernel.value(mapped)) == (1, []), "the cell runs, and the profiler does not"
    held_back = kernel.json("%gpuprofile")
    assert (held_back["bottleneck"], held_back["lines"][0]["line"]) == ("unknown", 3)
    assert kernel.json("%gpufix")["status"] == "repaired"
    assert "won't load" not in str(kernel.run(capture).displays)
    assert kernel.value(mapped) == [str(folder / "libcupti.so.12")]

    unrepaired = lab.kernel("ml")
    unrepaired.run("%load_ext ipygpu")
    unrepaired.run(capture)
    unrepaired.run(capture)
    assert "finds CUPTI" in json.dumps(unrepaired.json("%gpuprofile")["findings"])


def test_the_notebooks_recorded_report_is_still_true(lab, env):
    recorded = (Path(__file__).parents[2] / "notebooks/works-in-my-terminal.ipynb").read_text()
    finding = lab.kernel_in(env).json("%gpucheck")["findings"][0]
    assert f"{finding['title']} [{finding['code']}]" in recorded
    assert finding["fix"]["text"] in recorded


def test_a_conda_environment_was_not_activated(lab, conda):
    activated = lab.run(needs.program("micromamba"), "run", "--prefix", conda.prefix, "python", "-c", f"print({GPUS})")
    assert activated.stdout.strip() == "1"
    kernel = lab.kernel_in(conda)
    assert faults(kernel.json("%gpucheck")) == ["env-not-activated"]
    saved = lists_the_gpu_in_the_saved_kernel(lab, kernel)
    assert saved.value("__import__('os').environ['PROJECT_TOKEN']") == "s3cret"
    assert kernel.value(GPUS) == 0


def test_the_library_path_was_set_too_late(lab, env, cusolver):
    kernel = lab.kernel_in(env)
    kernel.run(f"%env LD_LIBRARY_PATH={lab.library_path(cusolver)}")
    assert faults(kernel.json("%gpucheck")) == ["path-set-too-late"]
    assert kernel.value(GPUS) == 0


def test_tensorflow_is_only_in_the_terminals_environment(lab, env):
    lab.bashrc(f"export PATH={env.prefix}/bin:$PATH")
    kernel = lab.kernel_in(Env.create(lab.root / "base").with_ipygpu())
    assert faults(kernel.json("%gpucheck")) == ["wrong-environment"]
    assert kernel.run("import tensorflow", ok=False).reply["ename"] == "ModuleNotFoundError"
    lists_the_gpu_in_the_saved_kernel(lab, kernel)


@pytest.mark.parametrize("before", ["pass", "import tensorflow"])
def test_gpufix_repairs_the_release_as_shipped(lab, env, before):
    kernel = lab.kernel_in(env)
    kernel.run(before)
    assert faults(kernel.json("%gpucheck")) == ["library-unreachable"]
    assert kernel.run("%gpufix").text.startswith("✓ Repaired.")
    assert kernel.json("%gpucheck")["findings"] == []
    assert kernel.value(GPUS) == 1
    assert kernel.json("%gpucheck")["findings"] == []
    assert kernel.json("%gpufix")["status"] == "unchanged"
    (lab.work / "train.py").write_text(f"print('child sees', {GPUS})")
    assert "child sees 1" in kernel.run("!python train.py").stream("stdout")


def test_after_a_listing_it_takes_a_restart(lab, env):
    kernel = lab.kernel_in(env)
    assert kernel.value(GPUS) == 0
    text = kernel.run("%gpufix").text
    assert "a restart is needed" in text
    assert "%gpufix --save" in text
    lists_the_gpu_in_the_saved_kernel(lab, kernel)


def test_a_listing_stays_empty_after_the_fault_is_repaired(lab, env, cusolver):
    kernel = lab.kernel_in(env)
    assert kernel.value(GPUS) == 0
    (env.site / "nvidia/cublas/lib/libcusolver.so.11").symlink_to(cusolver / "libcusolver.so.11")
    assert faults(kernel.json("%gpucheck")) == ["restart-needed"]
    assert kernel.value(GPUS) == 0


@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.follows("installed-after-import")
def test_a_wheel_installed_after_the_import_is_reached_only_by_preloading(lab, healthy, repair):
    wheel, aside = healthy.site / "nvidia/cufft", lab.root / "cufft"
    wheel.rename(aside)
    kernel = lab.kernel_in(healthy)
    kernel.run("import tensorflow")
    (wheel / "lib").mkdir(parents=True)
    os.link(aside / "lib/libcufft.so.11", wheel / "lib/libcufft.so.11")
    assert faults(kernel.json("%gpucheck")) == ["installed-after-import"]
    if repair:
        kernel.run("%gpufix")
    assert kernel.value(GPUS) == int(repair)


def test_visible_devices_changed_after_the_listing(lab, healthy):
    kernel = lab.kernel_in(healthy, STANDIN="count=3")
    kernel.run("%env CUDA_VISIBLE_DEVICES=0,1")
    assert kernel.value(GPUS) == 2
    assert faults(kernel.json("%gpucheck")) == []
    kernel.run("%env CUDA_VISIBLE_DEVICES=2")
    assert faults(kernel.json("%gpucheck")) == ["setting-too-late"]
    assert kernel.value(GPUS) == 2


def test_a_real_error_gets_a_note(lab, env):
    cell = lab.kernel_in(env).run(
        "import tensorflow as tf\ntf.config.set_soft_device_placement(False)\nwith tf.device('/GPU:0'): tf.ones(3) + 1",
        ok=False,
    )
    assert "cuSOLVER is installed" in cell.text


def test_run_shows_where_the_real_framework_stops(lab, healthy):
    """The stand-in lists a device and runs nothing, which is a real failure after the listing."""
    report = lab.check(healthy, "--run")
    assert faults(report) == ["run-failed"]
    assert report["facts"]["trials"]["tensorflow"]["failed_stage"] == "device start"
