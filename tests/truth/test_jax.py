"""Broken and healthy installs of real JAX. Its listing is whether the CUDA backend gets registered."""

import shutil

import pytest

from tests.support import layouts
from tests.support.lab import faults
from tests.truth.comparison import LISTING, MAPPED, SOURCE

INSTALLS = "jax"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]


def test_as_shipped(comparison):
    _, real = comparison.run(MAPPED, "")
    assert real["gpus"] == 1
    assert real["has_plugin_operations"]


def test_what_it_preloads_wins_over_the_library_path(comparison, lab):
    stray = layouts.library(lab.root / "toolkit/libcufft.so.11")
    _, real = comparison.run(MAPPED, "", LD_LIBRARY_PATH=lab.library_path(stray.parent))
    assert str(stray) not in real["mapped"]


def test_an_older_toolkit_shadows_what_it_does_not_preload(comparison, lab):
    stray = layouts.library(lab.root / "toolkit/libnvJitLink.so.12")
    comparison.run(LISTING, "library-shadowed", LD_LIBRARY_PATH=lab.library_path(stray.parent))


@pytest.mark.parametrize("library", ["cudnn", "cusparse", "cublas"])
def test_a_library_is_not_installed(comparison, env, library):
    env.uninstall(f"lib{library}.so*")
    comparison.run(LISTING, "library-missing")


def test_it_starts_without_cusolver(comparison, env):
    env.uninstall("libcusolver.so*")
    report, real = comparison.run(LISTING, "library-missing")
    assert (report["verdict"], real["gpus"]) == ("warning", 1)


@pytest.mark.usefixtures("no_system_toolkit")
def test_it_refuses_the_gpu_when_cupti_is_in_the_toolkits_extras(comparison, env, lab):
    env.move("libcupti.so*", lab.root / "cuda/extras/CUPTI/lib64")
    comparison.run(LISTING, "library-unreachable", CUDA_HOME=lab.root / "cuda")


def test_a_library_is_only_on_the_terminals_path(comparison, env, lab):
    lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libcudnn*', lab.root / 'cudnn')}")
    comparison.run(LISTING, "path-not-inherited")


def test_the_driver_is_only_on_the_terminals_path(comparison, lab):
    lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
    comparison.run(LISTING, "path-not-inherited", LD_LIBRARY_PATH=None)


def test_there_is_no_plugin(comparison, env):
    for path in [*env.site.glob("jax_cuda*"), env.site / "jax_plugins"]:
        shutil.rmtree(path)
    comparison.run(LISTING, "cpu-only-build")


def test_the_plugin_is_of_another_release(comparison, env):
    record = next(env.site.glob("jax_cuda12_plugin-*.dist-info"))
    record.rename(record.with_name("jax_cuda12_plugin-0.9.0.dist-info"))
    env.rewrite(env.site / "jax_cuda12_plugin/version.py", b"__version__ = '0.9.0'\n")
    _, real = comparison.run(LISTING, "jax-plugin-mismatch")
    assert not real["has_plugin_operations"]


def test_every_device_is_hidden(comparison):
    comparison.run(LISTING, "devices-hidden", CUDA_VISIBLE_DEVICES="")


def test_the_gpu_is_too_old(comparison):
    """JAX, "Installation": on CUDA 12 it supports compute capability 5.2 and later."""
    comparison.run(SOURCE, "gpu-too-old", STANDIN="cc=3.5")


def test_in_a_kernel_whose_code_chooses_the_cpu(lab, env):
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run("import jax")
    assert faults(kernel.json("%gpucheck")) == []
    kernel.run("jax.config.update('jax_platforms', 'cpu'); jax.devices()")
    assert faults(kernel.json("%gpucheck")) == ["gpu-disabled"]
