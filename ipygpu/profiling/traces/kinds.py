"""What kind of work an event is, going by a name that is the same in every profiler."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.profiler import DRAIN_MARK, INPUT_MARK
from ipygpu.profiling.traces.model import Kind

# These two are matched against a name's words, in lower case and joined by underscores.
_COLLECTIVE = re.compile(
    r"(?<![a-z])(nccl|rccl|msccl|nvshmem|rocshmem|k?userbuffers|deep_ep|symmetric_memory|symm_mem|multimem_"
    r"|all_?(reduce|gather|to_?all|2_?all)|reduce_?scatter|cross_device_reduce|quick_?reduce|multi_gpu_barrier"
    r"|ar_ll_|local_device_load_rmsnorm"  # AITER's all-reduce, and the gathering half of its fused one
    r"|(barrier|sync|rdxn|broadcast|fcollect)_on_stream_kernel"  # NVSHMEM
    r"|hybrid_ep_(dispatch|combine|device_sync)|ep_(dispatch|combine)_(intra|inter)_node)"
    r"|(?<![a-z0-9])a2a(?![a-z0-9])"
)
_LOCAL = re.compile(
    # torch.compile and XLA name a kernel after the operations in or around it.
    r"^triton_(poi|per|red|tem|for|spl|unk)_|^(input|loop)_\w*fusion|^wrapped_"
    r"|(warp|block)_all_?reduce"
    r"|gemm|matmul"  # fused with a collective, which it hides
    r"|dispatch_layout|copy_epilogue|a2a_(prepare|sanitize)"  # bookkeeping around an exchange between experts
)
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_MANGLED_PART = re.compile(r"L?(\d{1,3})")
_ON_HOST = (
    (Kind.INPUT, re.compile(rf"enumerate\((DataLoader|DataPipe)\)|{INPUT_MARK}$")),
    (Kind.COMPILE, re.compile(r".*\(dynamo_timed\)$")),
    (Kind.WAIT, re.compile(rf"(cuda|cu|hip)\w*Synchronize|{DRAIN_MARK}$")),
    (Kind.COLLECTIVE, re.compile(r"(gloo|mpi):\w")),
)


def of_kernel(name: str) -> Kind:
    """Only the kernel's own name counts. Its template arguments may name a reduction within one block."""
    words = _BETWEEN_WORDS.sub("_", _own_name(name[:400])).lower()
    return Kind.COLLECTIVE if _COLLECTIVE.search(words) and not _LOCAL.search(words) else Kind.KERNEL


def _own_name(name: str) -> str:
    if not name.startswith("_Z"):
        return re.split(r"[<(]", name.replace("(anonymous namespace)", "").replace("<unnamed>", ""), maxsplit=1)[0]
    # ROCm leaves many names mangled. Each part follows its length, and only a name that is nested has several.
    is_nested = name.startswith("_ZN")
    parts: list[str] = []
    position = 3 if is_nested else 2
    while (is_nested or not parts) and (length := _MANGLED_PART.match(name, position)):
        position = length.end() + int(length[1])
        parts.append(name[length.end() : position])
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))  # that holds the file's name


def on_host(name: str, otherwise: Kind) -> Kind:
    return next((kind for kind, pattern in _ON_HOST if pattern.match(name)), otherwise)
