"""What the kernels' names and lengths tell of how the GPU is used."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from ipygpu.profiling import profilers
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.operations import ops_on
from ipygpu.profiling.traces.model import Kind, Trace

_MATRIX = re.compile(
    r"(?<!fb)gem[mv]|convol|conv\dd|[shi]\d*cudnn|(?<![a-z])[dw]grad|fprop|winograd|nvjet|Cijk_|matmul|triton_tem"
    r"|flash_?(fwd|bwd|attn)|fmha|sdpa",
    re.IGNORECASE,
)
# The first that matches wins, because a kernel for 16-bit numbers also names the 32-bit type that it sums in.
_PRECISIONS = {
    "float8": re.compile(r"e4m3|e5m2|fp8|nvjet_(sm\d+_)?[qr]"),
    "bfloat16": re.compile(r"(?i:bf16|bfloat16)|nvjet_(sm\d+_)?t|Cijk_\w{4}_\w{4}_BB"),
    "float16": re.compile(r"fp?16|[Hh]alf|(?<![a-z])h(884|1688|16816|gemm|cudnn)|nvjet_(sm\d+_)?h|Cijk_\w{4}_\w{4}_H"),
    "int8": re.compile(r"(?<![a-z])(int8|s8|i8|i16832|icudnn)"),
    "TF32": re.compile(r"tf32|tfloat32|tensorop_s168|nvjet_(sm\d+_)?s"),
    "float64": re.compile(r"[dz]gemm|f64|<double|d884"),
    "float32": re.compile(r"[sc]gemm|scudnn|f32|<float|Cijk_\w{4}_\w{4}_S"),
}
_ON_TENSOR_CORES = re.compile(
    r"tensorop|[wg]mma|xmma(?!.*ffma)|[shid](884|1688|16816|8816|16832)|nvjet|flash|fmha_cutlass._b?f16|sdpa|_MI\d"
)
_ELEMENTWISE = re.compile(r"elementwise_kernel|EigenMetaKernel")
_LONGEST_NAME = 600
REDUCED = ("float8", "bfloat16", "float16", "int8")


@dataclass(frozen=True)
class Kernels:
    """Of the busiest GPU, in the analysed time. Copies and collectives are not among them."""

    count: int
    time: int
    matrix_time: int
    """Matrix products, convolutions and attention: the work that tensor cores can do."""
    by_precision: dict[str, int]
    """Of `matrix_time`, where the names tell."""
    on_tensor_cores: int
    elementwise_time: int
    is_compiled: bool
    is_graphed: bool

    @property
    def mean(self) -> float:
        return self.time / max(1, self.count)

    @property
    def precision(self) -> str | None:
        """That of most of the matrix work."""
        if 2 * sum(self.by_precision.values()) <= self.matrix_time:
            return None
        return max(sorted(self.by_precision), key=lambda name: self.by_precision[name])

    @property
    def tensor_core_share(self) -> float | None:
        """It is unknown if the matrix kernels have names that tell nothing, as generated ones do."""
        return self.on_tensor_cores / self.time if self.precision else None

    def time_in(self, *precisions: str) -> int:
        return sum(self.by_precision.get(name, 0) for name in precisions)


def describe(trace: Trace, analysis: Analysis, calls: int) -> Kernels:
    kernels = ops_on(trace, analysis.busiest, Kind.KERNEL, analysis.window) if analysis.busiest else []
    matrix = [(op.name[:_LONGEST_NAME], op.time) for op in kernels if _is_matrix(op.name[:_LONGEST_NAME])]
    by_precision: Counter[str] = Counter()
    for name, time in matrix:
        if precision := precision_of(name):
            by_precision[precision] += time
    count = sum(op.count for op in kernels)
    return Kernels(
        count=count,
        time=sum(op.time for op in kernels),
        matrix_time=sum(time for _, time in matrix),
        by_precision=dict(by_precision),
        on_tensor_cores=sum(time for name, time in matrix if _ON_TENSOR_CORES.search(name)),
        elementwise_time=sum(op.time for op in kernels if _ELEMENTWISE.search(op.name[:_LONGEST_NAME])),
        is_compiled=profilers.get(trace.framework).is_compiled(trace.names, calls / max(1, count)),
        is_graphed=any(kind == Kind.LAUNCH and "GraphLaunch" in name for name, kind in trace.ops),
    )


def _is_matrix(name: str) -> bool:
    """A generated elementwise kernel is named after the operations around it, such as a convolution."""
    return bool(_MATRIX.search(name)) and not name.startswith(("triton_poi", "triton_per", "triton_red"))


def precision_of(name: str) -> str | None:
    return next((precision for precision, pattern in _PRECISIONS.items() if pattern.search(name)), None)
