"""Builds a Windows machine for Wine: conda-forge's Python, TensorFlow 2.10.1 and NVIDIA's DLLs. It takes 4 GB."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.hardware.packages import IPYKERNEL
from tests.support import needs
from tests.truth import installs

ROOT = Path(__file__).parents[2]
STANDIN = ROOT / "tests/standin"
CONDA = ["python=3.10", "pip", "libzlib-wapi"]
TENSORFLOW = ["tensorflow==2.10.1", "numpy<2"]
TOOLS = [IPYKERNEL, "hypothesis", "jupyter-server", "markdown-it-py", "pytest", "pytest-timeout"]
NVIDIA = [
    "nvidia-cudnn-cu11==8.9.5.29",
    *(f"nvidia-{name}-cu11" for name in ("cuda-runtime", "cufft", "curand", "cusolver", "cusparse")),
    *("nvidia-cuda-cupti-cu11", "nvidia-cuda-nvcc-cu11"),
]
TORCH = ["torch==2.4.1"]
# Wine 8's own C runtime lacks a function that TensorFlow calls, so the one that comes with Python is used.
WINE = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d;winemenubuilder.exe=d;mscoree=d;mshtml=d"}


def wheels(target, *requirements):
    platform = ["--python-platform", "windows", "--python-version", "3.10"]
    uv = [sys.executable, "-m", "uv", "--quiet", "pip", "install", *platform, "--target", target]
    subprocess.run([*uv, *requirements], check=True)


def dll(path, source, *links, bits=64):
    compiler = {64: "x86_64", 32: "i686"}[bits]
    gcc = needs.program(f"{compiler}-w64-mingw32-gcc", f"gcc-mingw-w64-{compiler.replace('_', '-')}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    command = [gcc, "-shared", "-static-libgcc", "-o", path, "-x", "c", "-", "-x", "none", *links]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def driver(folder):
    gcc = needs.program("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64")
    for source, name in (("cuda.c", "nvcuda.dll"), ("nvml.c", "nvml.dll")):
        options = ["-O1", "-w", "-shared", "-static", "-I", STANDIN / "windows", "-include", "dlfcn.h"]
        subprocess.run([gcc, *options, "-o", folder / name, STANDIN / source, "-lwinpthread"], check=True)
    return folder


def _build(top, conda, packages, nvidia, torch, _project):
    env = top / "conda"
    micromamba = [needs.program("micromamba"), "create", "--quiet", "--yes", "--platform", "win-64"]
    subprocess.run([*micromamba, "-c", "conda-forge", "--prefix", env, *conda], check=True)
    shutil.rmtree(env / "lib")  # made for noarch packages; beside Lib, it hides the standard library from Wine
    (top / "zlib").mkdir()
    (env / "Library/bin/zlibwapi.dll").rename(top / "zlib/zlibwapi.dll")
    site = env / "Lib/site-packages"
    wheels(site, *packages, "pip", ROOT)
    shutil.rmtree(site / "ipygpu")  # each test gets the present code
    wheels(top / "nvidia", *nvidia)
    wheels(top / "torch", *torch)

    variables = os.environ | WINE | {"WINEPREFIX": str(top / "wine")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    modules = f"import sys; sys.path.append({'Z:' + str(top / 'torch')!r}); "
    modules += (
        "import tensorflow, torch, ipykernel.kernelapp, jupyter_client, pytest, rich.console, jinja2, pefile, pip"
    )
    for command in (["winecfg", "-v", "win10"], [env / "python.exe", "-c", modules]):  # the import compiles them
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True}
        subprocess.run([needs.program("wine", "wine and wine64"), *command], env=variables, check=True, **pipes)
    subprocess.run(["wineserver", "--wait"], env=variables, check=True)
    for link, target in (("bin/python", env / "python.exe"), ("lib/python3.10/site-packages", site)):
        (top / link).parent.mkdir(parents=True)  # the cache knows an environment by these two
        (top / link).symlink_to(target)


def machine():
    """The folder that holds it all. It is built again when ipygpu's dependencies change."""
    needs.program("wine", "wine and wine64")
    dependencies = (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2].partition("]")[0]
    return installs.cached("windows", _build, CONDA, [*TENSORFLOW, *TOOLS], NVIDIA, TORCH, dependencies).prefix
