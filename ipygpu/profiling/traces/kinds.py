"""What kind of work an event is, going by a name that is the same in every profiler."""

from __future__ import annotations

import re

from ipygpu.frameworks.base.profiler import DRAIN_MARK, INPUT_MARK
from ipygpu.profiling.traces.model import Kind

_COLLECTIVE = re.compile(
    r"(?i:[nr]ccl|msccl|nvshmem|rocshmem|deep_ep|userbuffers|cross_device_reduce|quick_?reduce|reduce_?scatter)"
    r"|(?:(?<![A-Za-z])all|All|ALL)(?i:_?(?:reduce|gather|to_?all|2all))"
    r"|(?i:send_?recv|multi_?gpu_?barrier|symmetric_memory::|multimem_)"
)
# torch.compile names a kernel after the operations around it, which may be collectives.
_GENERATED = re.compile(r"triton_(poi|per|red|tem|for|spl)_")
_ON_HOST = (
    (Kind.INPUT, re.compile(rf"enumerate\((DataLoader|DataPipe)\)|{INPUT_MARK}$")),
    (Kind.COMPILE, re.compile(r".*\(dynamo_timed\)$")),
    (Kind.WAIT, re.compile(rf"(cuda|cu|hip)\w*Synchronize|{DRAIN_MARK}$")),
    (Kind.COLLECTIVE, re.compile(r"(gloo|mpi):\w")),
)


def of_kernel(name: str) -> Kind:
    """Only the kernel's own name counts. Its template arguments may name a reduction within one block."""
    own = re.split(r"[<(]", name[:400].replace("(anonymous namespace)", "").replace("<unnamed>", ""), maxsplit=1)[0]
    return Kind.COLLECTIVE if _COLLECTIVE.search(own) and not _GENERATED.match(own) else Kind.KERNEL


def on_host(name: str, otherwise: Kind) -> Kind:
    return next((kind for kind, pattern in _ON_HOST if pattern.match(name)), otherwise)
