"""Made-up allocator figures, put through the product's own accounting.

They are only for what can't run without a GPU: the allocators of TensorFlow and JAX, other libraries, the messages of
old PyTorch releases, and readings that contradict each other. Test today's PyTorch on its real allocator, with
`tests.support.runtime.Machine`.
"""

from collections import Counter

from ipygpu.frameworks.base.memory import Pool, Setting
from ipygpu.gpumem.accounts import build_accounts
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.tensors.tensor_scan import Holder, Tensor, TensorScan
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.nvidia.readings import Reading
from ipygpu.system.processes import Identity

OURS, NOTEBOOK, STRANGER = 100, 200, 300
IDENTITIES = {NOTEBOOK: Identity("python", lineage=(NOTEBOOK,), notebook="idle.ipynb")}
GROWTH = {"tensorflow": Setting("TF_FORCE_GPU_ALLOW_GROWTH", "true", is_late=True)}
NO_PREALLOCATION = {"jax": Setting("XLA_PYTHON_CLIENT_PREALLOCATE", "false", is_late=True)}


def gib(number):
    return None if number is None else int(number * 2**30)


def pool(framework, in_use, peak=None, reserved=None, limit=None, device="cuda:0"):
    return Pool(framework, device, gib(in_use), gib(peak or in_use), gib(reserved), gib(limit))


def holder(name, size, kind="variable", device="cuda:0"):
    tensor = Tensor(name, "tensors", (gib(size),), "uint8", gib(size), is_view=False)
    return Holder(name, kind, "Tensor", None, device, gib(size), 1, {"tensors": gib(size)}, (tensor,), ())


def gpu(processes, used=None, total=16, index="0"):
    clients = tuple(Client(pid, gib(size), graphics_only=False) for pid, size in processes.items())
    used = sum(processes.values()) if used is None else used
    return Gpu(index, f"GPU-{index}{index}", "Staged GPU", gib(used), gib(total), clients=clients)


def state(*gpus, pools=(), holders=(), preallocating=None, uuids=None):
    """Sizes are given in GiB."""
    tensor_bytes = Counter()
    for held in holders:
        tensor_bytes[held.device] += held.bytes
    accounts = build_accounts(Reading(gpus, IDENTITIES), uuids or {}, pools, tensor_bytes, OURS)
    return MemoryState(TensorScan(tuple(holders), 1.0), accounts, tuple(pools), preallocating or {})
