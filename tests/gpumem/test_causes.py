"""Out-of-memory errors in the frameworks' own formats, each with its cause.

These are the errors that can't be raised here: those of TensorFlow, JAX, CUDA's libraries, old PyTorch releases, WSL
and other machines. test_notes.py has those of today's PyTorch, from its real allocator.
"""

# ruff: noqa: E501 - a table, with one case to a line
import sys

import pytest

from ipygpu.gpumem.oom.causes import find_cause
from ipygpu.gpumem.oom.errors import read_error, read_message
from ipygpu.gpumem.oom.estimate import estimate_peak
from ipygpu.gpumem.oom.incident import build_incident
from tests.gpumem.staged import GROWTH, NO_PREALLOCATION, NOTEBOOK, OURS, gib, gpu, holder, pool, state


def old_torch(asked, total, allocated, free, reserved, allowed=""):
    """PyTorch 1.10 to 2.0."""
    return (
        f"CUDA out of memory. Tried to allocate {asked} (GPU 0; {total} total capacity; {allocated} already "
        f"allocated; {free} free; {allowed}{reserved} reserved in total by PyTorch) If reserved memory is >> "
        "allocated memory try setting max_split_size_mb to avoid fragmentation.  See documentation for Memory "
        "Management and PYTORCH_CUDA_ALLOC_CONF"
    )


def new_torch(asked, free, allocated, unused, processes="", capacity="capacity", pools=""):
    """PyTorch 2.1 and later, on a GPU of 16 GiB."""
    return (
        f"CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total {capacity} of 15.77 GiB of which {free} "
        f"is free. {processes}Of the allocated memory {allocated} is allocated by PyTorch, {pools}and {unused} is "
        "reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


def own(size):
    return f"Including non-PyTorch memory, this process has {size} memory in use. "


SMALL_CARD = old_torch("202.00 MiB", "2.00 GiB", "1.23 GiB", "0 bytes", "1.69 GiB")
FRAGMENTED = new_torch("2.00 GiB", "200.00 MiB", "10.00 GiB", "5.00 GiB", own("15.57 GiB"))
CROWDED = new_torch(
    "1.00 GiB", "50.00 MiB", "3.00 GiB", "1.90 GiB", "Process 200 has 10.00 GiB memory in use. " + own("5.40 GiB")
)
ASYNC = (
    "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 14.44 GiB\n"
    "Requested               : 2.00 GiB\nDevice limit            : 15.77 GiB\nFree (according to CUDA): 8.00 MiB\n"
    "PyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB"
)
TENSORFLOW = (
    "Graph execution error:\n\nDetected at node dense/MatMul\nOOM when allocating tensor with shape[512,1024,1024] "
    "and type float on /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc\n\t [[{{node MatMul}}]]"
)
ADDITION = "{{function_node __wrapped__AddV2_device_/job:localhost/replica:0/task:0/device:GPU:0}} failed to allocate memory [Op:AddV2]"
DST = "Failed copying input tensor from CPU:0 to GPU:0 in order to run _EagerConst: Dst tensor is not initialized."
XLA = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2147483648 bytes."
CUBLAS = "CUDA error: CUBLAS_STATUS_{} when calling `cublasCreate(handle)`"
CUPY = "Out of memory allocating {:,} bytes (allocated so far: {:,} bytes)."
RAPIDS = "std::bad_alloc: out_of_memory: CUDA error (failed to allocate 8589934592 bytes) at: cuda_memory_resource.hpp"

NOTHING = state()
NEIGHBOUR = state(gpu({OURS: 5.4, NOTEBOOK: 10.5}), pools=[pool("torch", 3, reserved=4.9)])
TENSORFLOW_FULL = state(gpu({OURS: 15.5}), pools=[pool("tensorflow", 9, peak=14)], preallocating=GROWTH)
TENSORFLOW_IDLE = state(gpu({OURS: 15.5}), pools=[pool("tensorflow", 0.1)], preallocating=GROWTH)


def jax_at(peak):
    return state(gpu({OURS: 12.5}), pools=[pool("jax", 1, peak, 12, 12)], preallocating=NO_PREALLOCATION)


def diagnose(text, memory, package=None):
    failure = read_message(text, package)
    return failure and find_cause(build_incident(failure, memory))


CASES = {
    "old, fragmented": (SMALL_CARD, NOTHING, "fragmentation"),
    "old, full": (old_torch("20.00 MiB", "8.00 GiB", "7.20 GiB", "0 bytes", "7.30 GiB"), NOTHING, "gpu-too-small"),
    "old, crowded": (old_torch("20.00 MiB", "10.76 GiB", "1.10 GiB", "3.44 MiB", "1.12 GiB"), NOTHING, "other-process"),
    "old, capped": (old_torch("1.00 GiB", "16.00 GiB", "3.50 GiB", "11.00 GiB", "3.60 GiB", "4.00 GiB allowed; "), NOTHING, "allocator-limit"),
    "1.3": ("CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 11.17 GiB total capacity; 10.00 GiB already allocated; 500.00 MiB free; 90.00 MiB cached)", NOTHING, "gpu-too-small"),
    "2.1, absurd": (new_torch("11625.20 GiB", "5.28 GiB", "1.00 GiB", "9.00 GiB", capacity="capacty"), NEIGHBOUR, "gpu-too-small"),
    "from a worker, fragmented": (FRAGMENTED, NOTHING, "fragmentation"),
    "new, private pools": (new_torch("2.00 GiB", "0 bytes", "10.00 GiB", "5.00 GiB", pools="with 1.00 GiB allocated in private pools (e.g., CUDA Graphs), "), NOTHING, "fragmentation"),
    "from a worker, crowded": (CROWDED, NOTHING, "other-process"),
    "beside TensorFlow": (new_torch("1.00 GiB", "90.00 MiB", "200.00 MiB", "0 bytes", own("15.60 GiB")), state(gpu({OURS: 15.6}), pools=[pool("tensorflow", 0.1), pool("torch", 0.2, reserved=0.2)], preallocating=GROWTH), "preallocation"),
    "asynchronous allocator": (ASYNC, NOTHING, "gpu-too-small"),
    "TensorFlow, full": (TENSORFLOW, TENSORFLOW_FULL, "gpu-too-small"),
    "TensorFlow, no size": (ADDITION, TENSORFLOW_FULL, "gpu-too-small"),
    "TensorFlow, fragmented": (TENSORFLOW, state(gpu({OURS: 15.5}), pools=[pool("tensorflow", 6, peak=9)]), "fragmentation"),
    "TensorFlow, second to start": (TENSORFLOW, state(gpu({OURS: 0.9, NOTEBOOK: 15}), pools=[pool("tensorflow", 0.2)], preallocating=GROWTH), "other-process"),
    "TensorFlow, no figures": (TENSORFLOW, NOTHING, "out-of-memory"),
    "TensorFlow, pinned RAM": (TENSORFLOW.replace("GPU_0_bfc", "gpu_host_bfc"), TENSORFLOW_FULL, "host-memory-exhausted"),
    "TensorFlow, disguised": (DST, TENSORFLOW_FULL, "gpu-too-small"),
    "TensorFlow, a whole data set": (DST, state(gpu({OURS: 2}), pools=[pool("tensorflow", 1)]), "gpu-too-small"),
    "TensorFlow, on no GPU here": (DST, state(gpu({})), None),
    "TensorFlow, capped": (TENSORFLOW, state(gpu({OURS: 4.5}), pools=[pool("tensorflow", 3, limit=4)]), "allocator-limit"),
    "cuDNN beside a reserve": ("Failed to get convolution algorithm. This is probably because", TENSORFLOW_IDLE, "preallocation"),
    "JAX, at its 75%": (XLA, jax_at(11), "allocator-limit"),
    "JAX, a retry": (XLA, state(gpu({OURS: 12.5}), pools=[pool("jax", 11, 11, 12, 12)], holders=[holder("an earlier traceback", 10, "traceback")]), "hidden-holders"),
    "JAX, past any limit": (XLA.replace("2147483648 bytes", "8.71GiB"), jax_at(11), "gpu-too-small"),
    "JAX, fragmented": ("RESOURCE_EXHAUSTED: Failed to allocate request for 2.99GiB (3206250496B) on device ordinal 0", jax_at(6), "fragmentation"),
    "cuBLAS, crowded": (CUBLAS.format("NOT_INITIALIZED"), NEIGHBOUR, "other-process"),
    "cuBLAS, beside the cache": (CUBLAS.format("ALLOC_FAILED"), state(gpu({OURS: 15.9}), pools=[pool("torch", 4, reserved=15)]), "reserve-unused"),
    "cuBLAS, with room": (CUBLAS.format("NOT_INITIALIZED"), state(gpu({OURS: 2}), pools=[pool("torch", 1, reserved=1)]), None),
    "cuBLAS, no driver": (CUBLAS.format("NOT_INITIALIZED"), NOTHING, None),
    "cuBLAS, some other GPU is full": (CUBLAS.format("NOT_INITIALIZED"), state(gpu({}), gpu({NOTEBOOK: 15.9}, index="1")), None),
    "TensorFlow, no size, in a graph": ("Graph execution error:\n\nfailed to allocate memory\n\t [[{{node mul_89}}]]", TENSORFLOW_FULL, "gpu-too-small"),
    "asynchronous allocator, cut off": ("Allocation on device ", state(gpu({OURS: 15.7}), pools=[pool("torch", 15, reserved=15.1)]), "gpu-too-small"),
    "new, crowded, on WSL": (new_torch("1.00 GiB", "0 bytes", "3.00 GiB", "0 bytes", own("17179869184.00 GiB")), NOTHING, "other-process"),
    "refused with room to spare": ("CUDA error: out of memory", state(gpu({OURS: 2, NOTEBOOK: 3}), pools=[pool("torch", 1, reserved=1)]), "out-of-memory"),
    "no convolution algorithm": ("No algorithm worked!  Error messages:", TENSORFLOW_IDLE, "preallocation"),
    "no BLAS": ("No BLAS support in stream.", TENSORFLOW_IDLE, "preallocation"),
    "no BLAS, from XLA": ("INTERNAL: Failed to initialize BLAS support", TENSORFLOW_IDLE, "preallocation"),
    "no cuDNN engine": ("GET was unable to find an engine to execute this computation", NEIGHBOUR, "other-process"),
    "some other library": ("failed to allocate memory for the image", NEIGHBOUR, None),
    "XLA on the CPU": ("Out of memory while trying to allocate 64.00TiB with allocator cpu on device 0.", TENSORFLOW_FULL, "host-memory-exhausted"),
    "XLA, with its allocator named": ("Out of memory while trying to allocate 2.00GiB with allocator GPU_0_bfc on device 0.", jax_at(11), "allocator-limit"),
    "CuPy, full": (CUPY.format(gib(2), gib(15)), state(gpu({OURS: 15.5})), "gpu-too-small"),
    "CuPy, one large array": (CUPY.format(gib(12), gib(5)), state(gpu({OURS: 5.5})), "gpu-too-small"),
    "CuPy, crowded": (CUPY.format(gib(2), gib(1)), state(gpu({}, used=15.5)), "other-process"),
    "CuPy, capped": (CUPY.format(gib(2), gib(3)).replace(")", ", limit set to: 4,294,967,296 bytes)"), state(gpu({OURS: 3.5})), "allocator-limit"),
    "RAPIDS, beside JAX": (RAPIDS, jax_at(1), "preallocation"),
    "a quota": ("RESOURCE_EXHAUSTED: Quota exceeded", NEIGHBOUR, None),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_cause(name):
    text, memory, code = CASES[name]
    finding = diagnose(text, memory)
    assert (finding and finding.code) == code


def test_the_figures_are_read():
    failure = read_message(CROWDED)
    assert (failure.device, failure.asked, failure.free, failure.in_use) == ("cuda:0", gib(1), 50 * 2**20, gib(3))
    assert [failure.reserved, failure.own, failure.total] == pytest.approx([gib(4.9), gib(5.4), gib(15.77)])
    assert read_message(TENSORFLOW).asked == read_message(XLA).asked == gib(2)
    assert read_message(TENSORFLOW.replace("float", "bfloat16")).asked == gib(1)
    assert read_message(XLA, "tensorflow").framework == "tensorflow"


@pytest.mark.parametrize(
    ("text", "package", "title"),
    [
        (CUPY.format(512, gib(3)), "cupy", "CuPy"),
        (CUPY.format(512, gib(3)), None, "CuPy"),
        ("cudaErrorMemoryAllocation: out of memory", "cupy_backends", "CuPy"),
        ("Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY", "numba", "Numba"),
        (RAPIDS, None, "RAPIDS"),
        ("CUDA failure 2: out of memory ; GPU=0", "onnxruntime", "ONNX Runtime"),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", None, "CUDA"),
        ("CUDA error: out of memory", "some_library", "CUDA"),
    ],
)
@pytest.mark.parametrize("bystander", ["jax", "tensorflow", "torch"])
def test_another_librarys_error_is_not_put_down_to_a_framework(text, package, title, bystander):
    finding = diagnose(text, state(gpu({OURS: 15.9}), pools=[pool(bystander, 1, reserved=12)]), package)
    assert (finding.code, finding.framework) == ("reserve-unused", None)
    assert f"{title} can't use that memory" in finding.title


@pytest.mark.parametrize(
    ("text", "running", "framework"),
    [
        ("CUDA error: out of memory", "torch", "torch"),
        ("CUDA error: out of memory", "jax", None),
        (XLA, "jax", "jax"),
        (XLA, "tensorflow", "tensorflow"),
        (XLA, "torch", None),
    ],
)
def test_shared_words_go_only_to_a_running_framework_that_uses_them(text, running, framework):
    assert diagnose(text, state(gpu({OURS: 15.9}), pools=[pool(running, 15, reserved=15)])).framework == framework


@pytest.mark.parametrize(
    ("module", "framework"), [("jax._src.dispatch", "jax"), ("keras.src.ops", None), ("my_model", None)]
)
def test_a_built_in_error_goes_to_the_framework_whose_code_raised_it(module, framework):
    with pytest.raises(ValueError, match="RESOURCE_EXHAUSTED") as caught:
        exec(f"raise ValueError({XLA!r})", {"__name__": module})
    failure = read_error(caught.value)
    assert (failure.framework, failure.suspects) == (framework, () if framework else ("tensorflow", "jax"))


@pytest.mark.parametrize(
    ("variables", "value"),
    [
        ({}, "expandable_segments:True"),
        ({"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"}, "max_split_size_mb:64,expandable_segments:True"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}, "expandable_segments:True"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, None),
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="PyTorch has no expandable segments on Windows")
def test_the_setting_keeps_the_users_options_and_is_not_advised_twice(monkeypatch, variables, value):
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        monkeypatch.setenv(name, variables.get(name, ""))
    commands = diagnose(FRAGMENTED, NOTHING).fix.commands
    assert commands == ((f"%env PYTORCH_CUDA_ALLOC_CONF={value}",) if value else ())


def test_a_framework_without_a_history_has_its_peak_split_by_what_is_still_there():
    memory = state(gpu({OURS: 15.5}), pools=[pool("tensorflow", 9, peak=14)], holders=[holder("images", 8)])
    incident = build_incident(read_message(TENSORFLOW), memory)
    peak = estimate_peak(incident)
    assert (peak.roles, peak.is_exact) == ({"other": gib(8), "unknown": gib(6)}, False)
    assert find_cause(incident, peak).fix.text.startswith("Most of the memory is in images (8.0 GiB).")
