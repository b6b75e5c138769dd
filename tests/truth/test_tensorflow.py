"""Broken and healthy installs of real TensorFlow. Each case names the reference that ipygpu is compared with."""

import os

import pytest

from ipygpu.nvidia.libraries import version_of
from tests.support import layouts
from tests.support.lab import evidence, faults
from tests.truth.comparison import LISTING, MAPPED, SEARCH, SOURCE

INSTALLS = "tensorflow"
pytestmark = [pytest.mark.truth, pytest.mark.timeout(1200)]


@pytest.fixture
def release(install):
    return version_of(install)[:2]


@pytest.fixture
def healthy(lab, env):
    """With every wheel's folder on the path, so that a case has only the fault that it stages."""
    lab.env["LD_LIBRARY_PATH"] = lab.library_path(*env.library_folders)
    if not env.library_folders:  # conda-forge's build for CUDA 11 comes with no ptxas
        lab.env["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={toolkit(lab.root / 'nvcc')}"
    elif not (env.site / "tensorflow/libtensorflow_cc.so.2").exists():
        lab.env["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={env.site / 'nvidia/cuda_nvcc'}"


def toolkit(root):
    layouts.write(root / "nvvm/libdevice/libdevice.10.bc", "")
    layouts.ptxas(root / "bin", "12.4.131")
    return root


def test_as_shipped(comparison, install):
    report, real = comparison.run(LISTING)
    if install == "tensorflow-2.21.0":
        assert real["gpus"] == 0
        assert faults(report) == ["library-unreachable"]
        assert report["findings"][0]["title"].startswith("cuSOLVER is installed")


@pytest.mark.usefixtures("healthy")
class TestFromAHealthyInstall:
    def test_untouched(self, comparison):
        _, real = comparison.run(MAPPED, "")
        assert real["gpus"] == 1

    def test_with_folders_on_the_path_that_do_not_exist(self, comparison, lab):
        comparison.run(LISTING, "", LD_LIBRARY_PATH=f"/usr/local/nvidia/lib:{lab.env['LD_LIBRARY_PATH']}")

    @pytest.mark.parametrize(
        "library",
        ["cudnn", "cufft", "cudart", "cublasLt", "cusparse"],
    )
    def test_a_library_is_not_installed(self, comparison, env, library):
        env.uninstall(f"lib{library}.so*")
        _, real = comparison.run(LISTING, "library-missing")
        assert real["gpus"] == 0

    def test_curand_is_not_installed(self, comparison, env, release):
        env.uninstall("libcurand.so*")
        comparison.run(LISTING, "library-missing" if release < (2, 14) else "")

    def test_a_listed_file_is_gone(self, comparison, env):
        env.remove("libcufft.so*")
        comparison.run(LISTING, "library-damaged")

    def test_a_file_is_cut_short(self, comparison, env):
        path = env.files("libcufft.so*")[0]
        with path.open("rb") as file:
            env.rewrite(path, file.read(1 << 20))
        comparison.run(LISTING, "library-damaged")

    def test_a_file_is_not_a_library(self, comparison, env):
        env.rewrite(env.files("libcusolver.so*")[0], b"<html>404</html>" * 100)
        comparison.run(LISTING, "library-damaged")

    def test_cudnn_is_of_another_major(self, comparison, env):
        folder = env.files("libcudnn.so*")[0].parent
        env.uninstall("libcudnn*")
        layouts.library(folder / "libcudnn.so.7")
        comparison.run(LISTING, "library-wrong-version")

    def test_a_library_is_in_a_toolkit_off_the_path(self, comparison, env, lab):
        env.move("libcufft.so*", lab.root / "cuda/lib64")
        comparison.run(LISTING, "library-unreachable", CUDA_HOME=lab.root / "cuda")

    def test_a_library_is_only_on_the_terminals_path(self, comparison, env, lab):
        lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libcudnn*', lab.root / 'cudnn')}")
        comparison.run(LISTING, "path-not-inherited")

    def test_the_driver_is_only_on_the_terminals_path(self, comparison, env, lab):
        lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
        comparison.run(LISTING, "path-not-inherited", LD_LIBRARY_PATH=":".join(map(str, env.library_folders)))

    def test_another_copy_on_the_path_wins_where_the_build_lets_it(self, comparison, env, lab):
        (lab.root / "first").mkdir()
        for path in env.files("libcufft.so*"):
            os.link(path.resolve(), lab.root / "first" / path.name)
        comparison.run(MAPPED, "", LD_LIBRARY_PATH=f"{lab.root / 'first'}:{lab.env['LD_LIBRARY_PATH']}")

    def test_an_older_toolkit_shadows_nvjitlink(self, comparison, env, lab):
        layouts.library(lab.root / "old/libnvJitLink.so.12")
        expected = "library-shadowed" if env.files("libnvJitLink.so.12") else ""
        comparison.run(LISTING, expected, LD_LIBRARY_PATH=f"{lab.root / 'old'}:{lab.env['LD_LIBRARY_PATH']}")

    def test_cupti_is_in_the_toolkits_extras(self, comparison, env, lab, release):
        env.move("libcupti.so*", lab.root / "cuda/extras/CUPTI/lib64")
        # No wheel has the CUPTI 11.2 that 2.10 wants.
        _, real = comparison.run(
            MAPPED, "library-unreachable" if release > (2, 10) else None, CUDA_HOME=lab.root / "cuda"
        )
        assert not [path for path in real["mapped"] if "extras/CUPTI" in path]

    def test_an_unversioned_cupti_of_another_major_is_taken(self, comparison, env, lab):
        env.uninstall("libcupti.so*")
        other = layouts.library(lab.root / "other/libcupti.so.99")
        other.with_name("libcupti.so").symlink_to(other)
        path = f"{other.parent}:{lab.env['LD_LIBRARY_PATH']}"
        report, real = comparison.run(MAPPED, "library-wrong-version", LD_LIBRARY_PATH=path)
        assert str(other) in real["mapped"]
        assert f"{other} instead" in evidence(report)

    def test_a_part_of_cudnn_is_gone(self, comparison, env, release):
        """Before 2.21 the listing does not open it. libcudnn's own message: "Could not load library"."""
        env.remove("libcudnn_graph.so*" if env.files("libcudnn_graph.so*") else "libcudnn_ops_infer.so*")
        comparison.run(LISTING if release >= (2, 21) else SOURCE, "library-damaged")

    def test_nvml_is_missing(self, comparison, env, lab, release):
        (lab.root / "driver").mkdir()
        (lab.root / "driver/libcuda.so.1").symlink_to(lab.driver / "libcuda.so.1")
        path = ":".join(map(str, [*env.library_folders, lab.root / "driver"]))
        comparison.run(LISTING, "nvml-failed" if release >= (2, 21) else "", LD_LIBRARY_PATH=path)

    @pytest.mark.parametrize(
        ("variables", "expected"),
        [
            ({"STANDIN": "nvmlinit=18"}, "driver-mismatch"),
            ({"STANDIN": "cuinit=999"}, "cuda-init-failed"),
            ({"STANDIN": "count=0"}, "no-gpu"),
            ({"CUDA_VISIBLE_DEVICES": "-1"}, "devices-hidden"),
            ({"CUDA_VISIBLE_DEVICES": "1"}, "devices-hidden"),
        ],
        ids=lambda value: next(iter(value.values())) if isinstance(value, dict) else "",
    )
    def test_the_driver_says_no(self, comparison, variables, expected):
        comparison.run(LISTING, expected, **variables)

    def test_a_small_second_gpu_is_ignored(self, comparison):
        _, real = comparison.run(LISTING, "gpu-ignored", STANDIN="count=2;gpu1.sms=4")
        assert real["gpus"] == 1

    def test_a_small_only_gpu_is_used(self, comparison):
        comparison.run(LISTING, "", STANDIN="sms=4")

    def test_the_driver_is_too_old(self, comparison):
        """NVIDIA, "CUDA Compatibility": CUDA 11 needs driver 450, and CUDA 12 needs 525."""
        comparison.run(SOURCE, "driver-too-old", STANDIN="cuda=10020;driver=440.33")

    def test_cudnn_is_older_than_the_build(self, comparison, env, release):
        """TensorFlow, `IsSourceCompatibleWithCudnnLibrary`: the minor version must be at least the build's."""
        if release < (2, 16):
            pytest.skip("this build does not ship the version of cuDNN that it was built for")
        folder = env.files("libcudnn.so*")[0].parent
        layouts.cudnn_header(folder.parent / "include", 8 if env.files("libcudnn.so.8") else 9, 1)
        comparison.run(SOURCE, "cudnn-too-old")

    @pytest.mark.usefixtures("no_system_toolkit")
    def test_the_compiler_is_in_a_toolkit_that_xla_does_not_search(self, comparison, env, lab, release):
        if release < (2, 19):
            pytest.skip("this build does not export both of XLA's searches")
        (lab.root / "cuda").mkdir()
        for name in ("bin", "nvvm"):
            (env.site / "nvidia/cuda_nvcc" / name).rename(lab.root / "cuda" / name)
        _, real = comparison.run(SEARCH, "xla-tools-missing", CUDA_PATH=lab.root / "cuda")
        assert (real["libdevice"], real["ptxas"]) == (None, None)

    @pytest.mark.usefixtures("no_system_toolkit")
    def test_a_ptxas_that_xla_refuses_is_passed_over(self, comparison, lab, release):
        if release < (2, 19):
            pytest.skip("this build does not export both of XLA's searches")
        layouts.ptxas(lab.root / "bad", "12.3.103")
        _, real = comparison.run(SEARCH, "", PATH=f"{lab.root / 'bad'}:{lab.env['PATH']}")
        assert real["ptxas"].endswith("cuda_nvcc/bin/ptxas")
