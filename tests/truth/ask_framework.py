"""Run inside an install: `ask_framework.py FRAMEWORK [fix]`. Its last line is JSON of what the real framework did."""

import ctypes
import json
import os
import sys
import tempfile
import traceback


def tensorflow(answer):
    import tensorflow as tf

    answer["gpus"] = len(tf.config.list_physical_devices("GPU"))
    with tempfile.TemporaryDirectory() as folder, tf.profiler.experimental.Profile(folder):
        pass
    # XLA's own searches, called by their C++ names. Each takes a string_view and returns a string.
    library = os.path.join(os.path.dirname(tf.__file__), "libtensorflow_cc.so.2")
    searches = {
        "libdevice": ("_ZN3xla3gpu5nvptx13LibDevicePath", 0),
        "ptxas": ("_ZN15stream_executor19FindPtxAsExecutable", 1),
    }
    preferred = os.environ.get("XLA_FLAGS", "=./cuda_sdk_lib").partition("=")[2].encode()
    for name, (symbol, at) in searches.items() if os.path.exists(library) else ():
        search = getattr(ctypes.CDLL(library), symbol + "B5cxx11ESt17basic_string_viewIcSt11char_traitsIcEE", None)
        if search:
            result = (ctypes.c_void_p * 8)()
            search(result, ctypes.c_size_t(len(preferred)), preferred)
            is_ok = at == 0 or result[0] in (None, 1)  # an absl::Status comes first, inlined when it is OK
            path = ctypes.string_at(result[at], result[at + 1]).decode() if is_ok else ""
            answer[name] = os.path.realpath(path) if os.path.isfile(path) else None


def torch(answer):
    import torch

    try:
        torch.cuda.init()
    except RuntimeError as error:
        answer["error"] = str(error)
    # Error 801 is as far as a healthy install gets: libcudart then needs the driver's private interface.
    if "Error 801" in answer.get("error", ""):
        torch.backends.cudnn.version()
        answer["gpus"] = 1


def jax(answer):
    import jax
    from jax._src import xla_bridge

    jax.devices()
    plugin = sys.modules.get("jax._src.lib.gpu_solver") or __import__("jaxlib.gpu_solver").gpu_solver
    answer["gpus"] = int("cuda" in xla_bridge._backend_factories)
    answer["has_plugin_operations"] = bool(plugin.registrations()["CUDA"])


def main(framework, *options):
    answer = {}
    if "fix" in options:
        import ipygpu

        answer["repair"] = ipygpu.fix().status
    ask = {"tensorflow": tensorflow, "torch": torch, "jax": jax}[framework]
    print("asking the framework", flush=True)  # from here on, a crash is an answer
    try:
        ask(answer)
    except Exception as error:  # noqa: BLE001 - a failure is an answer
        traceback.print_exc()
        if "gpus" not in answer and traceback.extract_tb(error.__traceback__)[-1].filename == __file__:
            print("the script is at fault", flush=True)
        answer["error"] = f"{type(error).__name__}: {error}"
    answer.setdefault("gpus", 0)
    if "fix" in options:
        findings = ipygpu.check().findings
        answer["errors_afterwards"] = [finding.code for finding in findings if finding.severity == "error"]
    with open("/proc/self/maps") as maps:
        answer["mapped"] = sorted({line[line.index("/") :].strip() for line in maps if ".so" in line})
    print("\n" + json.dumps(answer), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
