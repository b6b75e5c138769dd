"""Broken and healthy installs of real PyTorch. Its listing is `torch.cuda.init()` and its real error."""

import os

import pytest

from tests.support import layouts
from tests.support.lab import faults
from tests.truth.comparison import LISTING, MAPPED, SOURCE

INSTALLS = "torch"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]


def test_as_shipped(comparison):
    _, real = comparison.run(MAPPED, "")
    assert real["gpus"] == 1


def test_its_wheels_win_over_the_library_path(comparison, lab):
    stray = layouts.library(lab.root / "toolkit/libcublas.so.13")
    _, real = comparison.run(MAPPED, "", LD_LIBRARY_PATH=lab.library_path(stray.parent))
    assert str(stray) not in real["mapped"]


def test_wheels_elsewhere_on_sys_path_are_preloaded(comparison, env, lab):
    (lab.root / "layer").mkdir()
    (env.site / "nvidia").rename(lab.root / "layer/nvidia")
    for record in env.site.glob("nvidia*.dist-info"):
        record.rename(lab.root / "layer" / record.name)
    (env.site / "layer.pth").write_text(str(lab.root / "layer"))
    comparison.run(MAPPED, "")


@pytest.mark.parametrize("library", ["cudnn", "nccl", "cufft"])
def test_a_library_is_not_installed(comparison, env, library):
    env.uninstall(f"lib{library}.so*")
    _, real = comparison.run(LISTING, "library-missing")
    assert f"lib{library}.so" in real["error"]


def test_a_part_of_cudnn_is_gone(comparison, env):
    env.remove("libcudnn_graph.so*")
    comparison.run(LISTING, "library-damaged")


def test_a_file_is_not_a_library(comparison, env):
    env.rewrite(env.files("libcurand.so*")[0], b"text" * 100)
    comparison.run(LISTING, "library-damaged")


def test_nccl_is_older_than_the_build(comparison, env):
    layouts.library(env.files("libnccl.so.2")[0])
    _, real = comparison.run(LISTING, "library-mismatch")
    assert "undefined symbol: nccl" in real["error"]


def test_a_library_is_only_on_the_terminals_path(comparison, env, lab):
    lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libnccl.so*', lab.root / 'nccl')}")
    comparison.run(LISTING, "path-not-inherited")


def test_a_library_is_in_a_toolkit_off_the_path(comparison, env, lab):
    env.move("libcufft.so*", lab.root / "cuda/lib64")
    comparison.run(LISTING, "library-unreachable", CUDA_HOME=lab.root / "cuda")


def test_the_driver_is_only_on_the_terminals_path(comparison, lab):
    lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
    _, real = comparison.run(LISTING, "path-not-inherited", LD_LIBRARY_PATH=None)
    assert "Found no NVIDIA driver" in real["error"]


def test_the_driver_is_too_old(comparison):
    _, real = comparison.run(LISTING, "driver-too-old", STANDIN="cuda=12040;driver=550.54.14")
    assert "too old" in real["error"]


def test_it_does_without_nvml(comparison, lab):
    (lab.root / "driver").mkdir()
    os.symlink(lab.driver / "libcuda.so.1", lab.root / "driver/libcuda.so.1")
    comparison.run(LISTING, "", LD_LIBRARY_PATH=lab.root / "driver")


@pytest.mark.parametrize(("capability", "expected"), [("6.0", "gpu-too-old"), ("8.9", ""), ("11.0", "gpu-too-new")])
def test_the_gpus_architecture(comparison, lab, env, capability, expected):
    """PyTorch's own `_code_compatible_with_device`, over the architectures that its binary reports."""
    comparison.run(SOURCE, expected, STANDIN=f"cc={capability}")
    code = (
        "import torch; from torch.cuda import _code_compatible_with_device as fits, _extract_arch_version as number;"
        f"print(any(fits({capability.replace('.', '')}, number(arch))"
        " for arch in torch._C._cuda_getArchFlags().split()))"
    )
    assert lab.run(env.python, "-c", code).stdout.strip() == str(not expected)


def test_in_a_kernel_the_visible_devices_can_be_set_until_it_asks_the_driver(lab, env):
    kernel = lab.kernel_in(env.with_ipygpu(), STANDIN="count=3")
    kernel.run("import torch")
    kernel.run("%env CUDA_VISIBLE_DEVICES=0,1")
    assert faults(kernel.json("%gpucheck")) == []
    kernel.run("torch.cuda.is_available()")
    assert faults(kernel.json("%gpucheck")) == []
    kernel.run("%env CUDA_VISIBLE_DEVICES=2")
    assert faults(kernel.json("%gpucheck")) == ["setting-too-late"]


def test_in_a_kernel_it_is_not_called_ready_after_it_may_have_seen_no_device(lab, env):
    kernel = lab.kernel_in(env.with_ipygpu(), CUDA_VISIBLE_DEVICES="")
    kernel.run("import os, torch; torch.cuda.is_available()")
    kernel.run("del os.environ['CUDA_VISIBLE_DEVICES']")
    report = kernel.json("%gpucheck")
    assert (faults(report), report["frameworks"]["torch"]["gpu"]) == (["setting-too-late"], "unknown")
    assert kernel.value("torch.cuda.is_available()") is False
