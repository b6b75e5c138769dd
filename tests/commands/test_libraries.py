"""Each library beside the frameworks: the real one judges the verdict, and then the advice is followed."""

import shutil
import subprocess

import pytest

from tests.commands.user import finding
from tests.support import layouts
from tests.support.lab import codes, faults
from tests.truth import installs

pytestmark = [pytest.mark.commands, pytest.mark.timeout(900)]


@pytest.fixture
def installer():
    return "uv"


@pytest.fixture
def torch_user(user):
    user.has_copy_of(installs.get("torch-2.14.1"))
    user.has("numpy", "pillow")
    return user


def state(report, name):
    return report["libraries"][name]["gpu"]


def is_only_a_warning(report, code, name):
    """A broken library leaves the frameworks, and the exit status, as they were."""
    assert (faults(report), report["verdict"], state(report, name)) == ([code], "warning", "blocked")
    assert (finding(report, code)["library"], finding(report, code)["framework"]) == (name, None)
    assert all(status["gpu"] == "ready" for status in report["frameworks"].values())
    return True


def is_healthy(user, report, name, module=None):
    assert (faults(report), state(report, name)) == ([], "ready")
    assert user.error_in(module or name) is None
    return True


def run_in_shell(user, report, code):
    """For a fix that sets variables: the user's shell runs its last commands, and keeps what they set."""
    lines = [line for line in finding(report, code)["fix"]["commands"] if not line.startswith("ipygpu ")]
    done = user.lab.run("/bin/bash", "-c", "\n".join([*lines, "/usr/bin/env -0"]))
    user.lab.env = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    user.followed.add(code)


def note_under(user, code):
    kernel = user.lab.kernel_in(user.env.with_ipygpu())
    text = kernel.run(code, ok=False).text
    kernel.stop()
    (user.env.site / "zz_tests.pth").unlink()
    shutil.rmtree(user.lab.kernels)
    return text


@pytest.mark.follows("package-mismatch")
def test_a_torchvision_for_another_pytorch(torch_user):
    user = torch_user
    user.has("--no-deps", "torchvision==0.24.1", "torchaudio==2.11.0")
    report = user.check()
    assert is_only_a_warning(report, "package-mismatch", "torchvision")
    assert "operator torchvision::nms does not exist" in user.error_in("torchvision")
    assert state(report, "torchaudio") == "ready"  # its number is not PyTorch's, and it works
    assert user.ipygpu("check").returncode == 0
    assert user.ipygpu("check", "torchvision").returncode == 1
    assert user.ipygpu("check", "torchaudio").returncode == 0
    assert "torchvision 0.24.1 was built for another PyTorch" in note_under(user, "import torchvision")

    report = user.mends(report)
    assert is_healthy(user, report, "torchvision")
    assert is_healthy(user, report, "torchaudio")
    assert user.versions()["torch"] == "2.14.1"


@pytest.mark.follows("package-mismatch")
def test_a_package_for_the_same_cuda_that_lacks_a_symbol(torch_user):
    """No version or file name gives this away. It has no description, and it is mended by compiling it again."""
    user = torch_user
    source = user.lab.root / "source/fastops-1.0"
    layouts.write(source / "setup.py", SETUP)
    layouts.write(source / "fastops.c", EXTENSION)
    shutil.make_archive(str(user.lab.root / "index/fastops-1.0"), "gztar", source.parent)
    user.shell_variables |= {"UV_FIND_LINKS": user.lab.root / "index", "UV_NO_INDEX": "1"}
    old = "_ZN3c104impl3cow23materialize_cow_storageERNS_11StorageImplE"  # until PyTorch 2.9 at least
    (done,) = user.paste(f"uv pip install --python {user.env.python} --no-build-isolation {source}", SYMBOL=old)
    assert done.returncode == 0, done.stderr

    report = user.check()
    assert is_only_a_warning(report, "package-mismatch", "fastops")
    assert f"undefined symbol: {old}" in finding(report, "package-mismatch")["evidence"][-1]
    assert f"undefined symbol: {old}" in user.error_in("fastops")
    assert "fastops 1.0 was built for another PyTorch" in note_under(user, "import torch, fastops")
    assert is_healthy(user, user.mends(report), "fastops")


SETUP = """
import os, sysconfig
from setuptools import Extension, setup
folder = os.path.join(sysconfig.get_path("purelib"), "torch/lib")
symbol = os.environ.get("SYMBOL", "_ZN3c1017get_default_dtypeEv")
links = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-Wl,--no-as-needed", "-lc10"]
extension = Extension("fastops", ["fastops.c"], define_macros=[("USED", symbol)], extra_link_args=links)
setup(name="fastops", version="1.0", ext_modules=[extension])
"""
EXTENSION = """
#include <Python.h>
void USED(void);
void *used = USED;
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fastops"};
PyObject *PyInit_fastops(void) { return PyModule_Create(&module); }
"""


@pytest.mark.follows("package-mismatch")
def test_the_installer_finds_the_release_for_a_package_that_pins_pytorch(torch_user):
    user = torch_user
    user.has("--no-deps", "xformers==0.0.33.post2")
    report = user.check()
    assert is_only_a_warning(report, "package-mismatch", "xformers")
    assert "can't load" in user.python("import xformers._cpp_lib as it; print(it._cpp_library_load_exception)")
    assert faults(user.mends(report)) == []
    assert user.versions()["torch"] == "2.14.1"


@pytest.mark.follows("requirement-unmet")
def test_tensorflow_beside_numpy_2(user):
    user.has_copy_of(installs.get("tensorflow-2.16.1"))
    user.lab.env["LD_LIBRARY_PATH"] = user.lab.library_path(*user.env.library_folders)
    user.has("--no-deps", "numpy==2.1.3")
    report = user.check()
    assert (faults(report), report["frameworks"]["tensorflow"]["gpu"]) == (["requirement-unmet"], "blocked")
    assert user.error_in("tensorflow")
    assert "and numpy 2.1.3 is installed" in note_under(user, "import tensorflow")
    report = user.mends({**report, "findings": [finding(report, "requirement-unmet")]})
    assert report["frameworks"]["tensorflow"]["gpu"] == "ready"

    user.has("--no-deps", "ml-dtypes==0.4.1")  # it asks for an earlier one, and does not mind
    report = user.check()
    assert finding(report, "requirement-unmet")["severity"] == "info"
    assert "requirement-unmet" not in faults(report)
    user.has_gpu_in("tensorflow")


@pytest.mark.follows("library-wrong-version", "library-unreachable")
def test_cupy_for_another_cuda(torch_user):
    user = torch_user
    user.has("cupy-cuda12x==13.6.0")
    report = user.check()
    assert is_only_a_warning(report, "library-wrong-version", "cupy")
    assert ".so.12" in user.error_in("cupy")

    report = user.mends(report)
    assert [name for name in user.versions() if "cupy" in name] == ["cupy-cuda13x"]
    assert is_only_a_warning(report, "library-unreachable", "cupy")  # this release does not look in NVIDIA's wheels
    assert ".so.13" in user.error_in("cupy")
    assert user.error_in("cupy", after_gpufix=True) is None
    user.followed.add("library-unreachable")

    user.has("cupy-cuda13x==14.2.0")
    assert is_healthy(user, user.check(), "cupy")


@pytest.mark.follows("library-missing", "framework-overwritten")
def test_onnx_runtime_with_no_framework(user):
    user.has("onnxruntime-gpu==1.23.2")
    report = user.check()
    assert faults(report) in (["library-missing"], ["library-wrong-version"])
    assert report["summary"].startswith("ONNX Runtime 1.23.2 can't use your GPU")
    assert "TensorFlow" not in str(report["findings"])

    report = user.mends(report)
    assert is_only_a_warning(report, "library-unreachable", "onnxruntime")
    assert "libcublasLt.so.12" in user.error_in("onnxruntime")
    assert user.ipygpu("check", "--require-gpu").returncode == 1
    assert user.error_in("onnxruntime", after_gpufix=True) is None
    run_in_shell(user, report, "library-unreachable")
    assert is_healthy(user, user.check(), "onnxruntime")

    user.has("onnxruntime==1.23.2")
    report = user.check()
    assert is_only_a_warning(report, "framework-overwritten", "onnxruntime")
    assert "no CUDA provider" in user.error_in("onnxruntime")
    assert is_healthy(user, user.mends(report), "onnxruntime")


def test_the_cpu_build_of_onnx_runtime_really_runs_the_trial(user):
    user.has("onnxruntime==1.23.2")
    assert (faults(user.check()), codes(user.check())) == ([], ["cpu-only-build"])
    report = user.check("onnxruntime", "--run")
    assert faults(report) == ["cpu-only-build"]
    trial = report["facts"]["trials"]["onnxruntime"]
    assert (trial["on_gpu"], trial["failure"]) == (False, None)


@pytest.mark.follows("c-compiler-missing")
def test_triton_without_a_compiler(torch_user):
    user = torch_user
    user.lab.env["PATH"] = str(user.programs)
    report = user.check("--no-shell")
    assert is_only_a_warning(report, "c-compiler-missing", "triton")
    assert "Failed to find C compiler" in user.error_in("triton")
    assert user.ipygpu("check", "--no-shell", "torch.compile").returncode == 1
    assert user.error_in("triton", after_gpufix=True) is None
    with_cache = user.check("--no-shell")  # whether the cached module is used depends on a key that only it knows
    assert (faults(with_cache), state(with_cache, "triton")) == ([], "unknown")

    shutil.rmtree(user.lab.home / ".triton")
    run_in_shell(user, report, "c-compiler-missing")
    assert is_healthy(user, user.check("--no-shell"), "triton")


def test_triton_without_pythons_headers(torch_user):
    user = torch_user
    headers = user.python("import sysconfig; print(sysconfig.get_path('include'))")
    user.wrapper = ("unshare", "-rm", "sh", "-c", f'mount -t tmpfs none "{headers}" && exec "$@"', "sh")
    assert is_only_a_warning(user.check(), "python-headers-missing", "triton")
    assert "CalledProcessError" in user.error_in("triton")


@pytest.mark.follows("keras-backend-missing", "keras-backend-on-cpu")
def test_keras_beside_pytorch(torch_user, cpu_builds):
    user = torch_user
    user.has("keras==3.16.0")
    report = user.check()
    assert is_only_a_warning(report, "keras-backend-missing", "keras")
    assert "No module named 'tensorflow'" in user.error_in("keras")
    assert "is set to run on TensorFlow, which is not installed" in note_under(user, "import keras")
    run_in_shell(user, report, "keras-backend-missing")
    assert is_healthy(user, user.check(), "keras")

    del user.lab.env["KERAS_BACKEND"]
    (user.env.site / "tensorflow.pth").write_text(str(cpu_builds.site))
    report = user.check()
    assert (faults(report), state(report, "keras")) == (["keras-backend-on-cpu"], "blocked")
    assert "CPU-only tensorflow" in user.error_in("keras")
    run_in_shell(user, report, "keras-backend-on-cpu")
    assert is_healthy(user, user.check(), "keras")

    del user.lab.env["KERAS_BACKEND"]
    layouts.write(user.lab.home / ".keras/keras.json", '{"backend": "torch"}')
    assert is_healthy(user, user.check(), "keras")


@pytest.mark.follows("package-mismatch")
def test_bitsandbytes_with_no_library_for_pytorchs_cuda(torch_user):
    user = torch_user
    user.has("--no-deps", "bitsandbytes==0.45.5", "packaging")
    report = user.check()
    assert is_only_a_warning(report, "package-mismatch", "bitsandbytes")
    assert "libbitsandbytes_cuda130.so" in user.error_in("bitsandbytes")
    assert is_healthy(user, user.mends(report), "bitsandbytes")

    user.lab.env["BNB_CUDA_VERSION"] = "99"
    report = user.check()
    assert is_only_a_warning(report, "package-mismatch", "bitsandbytes")
    assert "libbitsandbytes_cuda99.so" in user.error_in("bitsandbytes")
    run_in_shell(user, report, "package-mismatch")
    assert faults(user.check()) == []


@pytest.mark.follows("nvvm-missing", "requirement-unmet")
def test_numba(user):
    user.has("numba==0.61.2")
    user.has_no_toolkit()
    report = user.check()
    assert (codes(report), faults(report), state(report, "numba")) == (["nvvm-missing"], [], "blocked")
    assert "libnvvm" in user.error_in("numba").lower()
    report = user.check("numba")
    assert faults(report) == ["nvvm-missing"]
    assert is_healthy(user, user.mends(report), "numba")

    user.has("--no-deps", "numpy==2.4.6")
    report = user.check()
    assert faults(report) == ["requirement-unmet"]
    assert "Numba needs NumPy" in user.error_in("numba")
    assert is_healthy(user, user.mends(report), "numba")


@pytest.mark.follows("nvvm-missing")
def test_numba_is_shown_a_toolkit_that_it_does_not_look_in(user):
    user.has("numba==0.61.2", "nvidia-cuda-nvcc-cu12==12.9.86", "nvidia-cuda-runtime-cu12==12.9.79")
    toolkit, wheels = user.lab.root / "local/cuda-12.9", user.env.site / "nvidia"
    shutil.copytree(wheels / "cuda_nvcc/nvvm", toolkit / "nvvm")
    shutil.copytree(wheels / "cuda_runtime/lib", toolkit / "lib64")
    (toolkit / "nvvm/lib64/libnvvm.so").rename(toolkit / "nvvm/lib64/libnvvm.so.4")
    user.has_no_toolkit()
    user.lab.env["PATH"] += f":{toolkit}/bin"
    layouts.write(toolkit / "bin/nvcc", "").chmod(0o755)
    report = user.check("numba")
    assert finding(report, "nvvm-missing")["fix"]["automatic"]
    assert user.error_in("numba")
    assert user.error_in("numba", after_gpufix=True) is None
    run_in_shell(user, report, "nvvm-missing")
    assert is_healthy(user, user.check("numba"), "numba")


@pytest.mark.follows("cpu-only-build", "driver-too-old")
def test_xgboost_and_pypis_lightgbm(user):
    user.has("xgboost-cpu==3.2.0", "lightgbm==4.7.0")
    report = user.check()
    assert (codes(report), faults(report)) == (["cpu-only-build"] * 2, [])
    assert "no CUDA" in user.error_in("xgboost")
    assert "CUDA Tree Learner was not enabled" in user.error_in("lightgbm")
    report = user.check("lightgbm", "--run")
    assert report["findings"][0]["library"] == "lightgbm"
    assert "was not enabled" in report["facts"]["trials"]["lightgbm"]["failure"]

    user.removes("lightgbm")
    assert is_healthy(user, user.mends(user.check("xgboost")), "xgboost")
    built_for = "import xgboost; print(xgboost.build_info()['CUDA_VERSION'][0])"
    assert user.python(built_for) == "13"

    user.lab.env["STANDIN"] = "driver=550.54.14;cuda=12040"
    report = user.check("xgboost")
    assert faults(report) == ["driver-too-old"]
    assert is_healthy(user, user.mends(report), "xgboost")
    assert user.python(built_for) == "12"


@pytest.mark.follows("cpu-only-build")
def test_the_options_for_compiling_with_cuda_reach_each_projects_own_switch(user):
    """A whole compilation needs a toolkit and half an hour. CMake stops early, at its search for CUDA."""
    user.has("lightgbm==4.7.0")
    layouts.write(user.env.site / "llama_cpp/__init__.py", "")
    files = [layouts.library(user.env.site / "llama_cpp/lib/libllama.so")]
    layouts.distribution(user.env.site, "llama-cpp-python", "0.3.16", files)
    user.has_no_toolkit()
    for found in user.check()["findings"]:
        (command,) = found["fix"]["commands"]
        variables = user.lab.variables(**user.shell_variables)
        done = subprocess.run(
            [*user.wrapper, "bash", "-c", command], env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode != 0
        assert any(words in done.stderr for words in ("CUDA Toolkit not found", "nvcc", "CMAKE_CUDA_COMPILER")), (
            done.stderr
        )
        user.followed.add(found["code"])
    assert {"lightgbm", "llama-cpp-python"} <= user.versions().keys()  # a failed compilation takes nothing away
