"""Run inside an install: `ask_library.py NAME [fix]`. Its last line is JSON of how far the real library got.

Each question takes the library as far as it can go with a driver that runs no kernels.
"""

import contextlib
import ctypes
import importlib
import json
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

TRIALS = Path(__file__).parents[2] / "ipygpu/frameworks/libraries/trials"


def torchvision():
    import torch
    import torchvision

    assert torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]


def torchaudio():
    import torchaudio

    assert torchaudio._extension._IS_TORCHAUDIO_EXT_AVAILABLE


def cupy():
    import cupy  # noqa: F401
    from cupy_backends.cuda.libs import cublas, nvrtc  # noqa: F401

    program = nvrtc.createProgram('extern "C" __global__ void nothing() {}', "nothing.cu", [], [])
    nvrtc.compileProgram(program, ["-arch=compute_80"])


def onnxruntime():
    """A session goes on to the CPU whatever happens, so its log tells whether the provider loaded."""
    import onnxruntime

    assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), "it has no CUDA provider"
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
        with contextlib.suppress(RuntimeError):
            runpy.run_path(str(TRIALS / "onnxruntime.py"))["run"]()
        sys.stdout.flush()
        log.seek(0)
        text = log.read()
    assert "Failed to load library" not in text or "undefined symbol: cu" in text, text[text.find("with error") :]
    assert "CUDA failure" in text or "undefined symbol: cu" in text, text


def numba():
    from numba import cuda, float32

    def double(values):
        values[0] *= 2

    assert ".entry" in cuda.compile_ptx(double, (float32[:],), cc=(8, 0))[0]


def triton():
    from triton.backends.nvidia.driver import CudaUtils

    try:
        CudaUtils()
    except ImportError as error:  # by then it has been built, and the stand-in lacks most of the driver's calls
        if "undefined symbol: cu" not in str(error):
            raise


def bitsandbytes():
    """It chooses a library only where PyTorch has a device, so here it is told of one."""
    import torch
    from bitsandbytes import cextension, cuda_specs

    version = tuple(map(int, torch.version.cuda.split(".")))
    specs = cuda_specs.CUDASpecs((8, 0), "".join(map(str, version)), version)
    assert ctypes.CDLL(str(cextension.get_cuda_bnb_library_path(specs))).get_context


def xgboost():
    import xgboost

    assert xgboost.build_info()["USE_CUDA"], "it has no CUDA"


def lightgbm():
    try:
        runpy.run_path(str(TRIALS / "lightgbm.py"))["run"]()
    except Exception as error:
        if "[CUDA]" not in str(error):  # how it reports an error of the CUDA runtime
            raise


def llama_cpp():
    try:
        ctypes.CDLL(os.path.join(sys.prefix, "lib/libllama.so"))  # its own import hides the loader's reason
    except OSError as error:
        if "libggml-cuda.so: undefined symbol: cu" in str(error):  # all was found, but for the stand-in's calls
            return
        raise
    import llama_cpp  # noqa: F401

    assert "libggml-cuda" in Path("/proc/self/maps").read_text(), "it has no CUDA"


def keras():
    import keras

    backend = importlib.import_module(keras.backend.backend())
    is_cuda = backend.version.cuda if backend.__name__ == "torch" else backend.test.is_built_with_cuda()
    assert is_cuda, f"it runs on a CPU-only {backend.__name__}"


def main(name, *options):
    answer, out = {"error": None}, os.dup(1)
    if "fix" in options:
        import ipygpu

        answer["repair"] = ipygpu.fix().status
    try:
        globals().get(name, lambda: importlib.import_module(name))()
    except Exception as error:  # noqa: BLE001 - a failure is an answer
        traceback.print_exc()
        answer["error"] = f"{type(error).__name__}: {error}"
    os.write(out, f"\n{json.dumps(answer)}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    sys.path.pop(0)
    main(*sys.argv[1:])
