"""Real CUDA builds of the frameworks. Each takes gigabytes, and is kept in a cache between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import needs
from tests.support.envs import Env

CACHE = Path(os.environ.get("IPYGPU_TRUTH_CACHE") or Path.home() / ".cache/ipygpu-truth")
_CUDA_11 = [
    f"nvidia-{name}-cu11"
    for name in ("cuda-runtime", "cufft", "curand", "cusolver", "cusparse", "cuda-cupti", "cuda-nvcc")
]
# The Python that each needs, where it is not the one that runs the tests.
WHEELS = {
    "tensorflow-2.10.1": (
        "3.10",
        ["tensorflow==2.10.1", "numpy<2", "nvidia-cudnn-cu11==8.6.0.163", *_CUDA_11],
    ),
    "tensorflow-2.16.1": ("3.11", ["tensorflow[and-cuda]==2.16.1"]),
    "tensorflow-2.19.1": ("3.11", ["tensorflow[and-cuda]==2.19.1"]),
    "tensorflow-2.21.0": (None, ["tensorflow[and-cuda]==2.21.0"]),
    "tensorflow-2.22.0": (None, ["tensorflow[and-cuda]==2.22.0"]),
    "torch-2.14.1": (None, ["torch==2.14.1"]),
    "jax-0.10.2": (None, ["jax[cuda12]==0.10.2"]),
}
CONDA = {"tensorflow-conda-2.14.0": ["tensorflow-base=2.14.0=cuda118py311*", "numpy<2"]}
NAMES = [*WHEELS, *CONDA]


def chosen(config):
    option = config.getoption("--installs")
    names = NAMES if option == "all" else option.split(",")
    assert set(names) <= set(NAMES), f"--installs takes: {', '.join(NAMES)}"
    return names


def cached(name, build, *recipe):
    """The environment `name`, made by `build(prefix, *recipe)` unless an earlier run left a working one of the kind."""
    import fcntl  # here, so that Windows can collect the tests that import this module

    CACHE.mkdir(parents=True, exist_ok=True)
    prefix = CACHE / name
    stamp = prefix / "complete"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Its Python is a link, and the cache can outlive the interpreter at the other end.
        if not (stamp.exists() and stamp.read_text() == repr(recipe) and (prefix / "bin/python").exists()):
            if prefix.exists():
                shutil.rmtree(prefix)
            build(prefix, *recipe)
            stamp.write_text(repr(recipe))
    return Env(prefix)


def with_uv(prefix, python, requirements):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    # The real interpreter: a link through a checkout's own environment would break when that checkout goes.
    interpreter = Path(needs.python(python) if python else sys.executable).resolve()
    subprocess.run([*uv, "venv", "--python", interpreter, prefix], check=True)
    add_with_uv(prefix, *requirements)


def add_with_uv(prefix, *arguments):
    subprocess.run(
        [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", prefix, *arguments], check=True
    )


def with_conda(prefix, specs):
    command = [
        needs.program("micromamba"),
        "create",
        "--quiet",
        "--yes",
        "-c",
        "conda-forge",
        "--prefix",
        prefix,
    ]
    subprocess.run([*command, *specs], env=os.environ | {"CONDA_OVERRIDE_CUDA": "11.8"}, check=True)


def get(name):
    if name in CONDA:
        return cached(name, with_conda, CONDA[name])

    def build(prefix, python, requirements):
        with_uv(prefix, python, requirements)
        compile_by_importing(prefix, name.partition("-")[0])

    return cached(name, build, *WHEELS[name])


def compile_by_importing(prefix, *modules):
    """Or each clone would compile the framework again. Compiling all of it takes several times as long."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for module in modules:
        subprocess.run([prefix / "bin/python", "-c", f"import {module}"], env=env, capture_output=True, check=False)


def clone(env, prefix):
    """Made of hard links. A framework's headers are most of its files, and no test changes them: they are shared."""
    headers = [path for name in ("tensorflow", "torch") if (path := env.site / name / "include").is_dir()]

    def left_out(folder, _names):
        return [path.name for path in headers if path.parent == Path(folder)]

    shutil.copytree(env.prefix, prefix, symlinks=True, ignore=left_out, copy_function=os.link)
    for path in headers:
        (prefix / path.relative_to(env.prefix)).symlink_to(path)
    return Env(prefix)


def cpu_builds():
    """TensorFlow, PyTorch and JAX together, with TensorBoard and XProf."""

    def build(prefix, requirements, torch):
        with_uv(prefix, None, requirements)
        # pip, and this release, so that a CPU wheel among pip's configured sources is used where there is one.
        subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", torch], check=True)
        compile_by_importing(prefix, "tensorflow", "torch")

    return cached("cpu-frameworks", build, ["tensorflow-cpu", "jax", "tensorboard", "xprof", "pip"], "torch==2.13.0")
