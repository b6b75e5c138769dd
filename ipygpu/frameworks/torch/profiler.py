"""How PyTorch's captures are recognised and read, and the advice for them."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from contextlib import ExitStack
from types import CodeType

from ipygpu.findings import Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import Activity, Marks, Match, Problem, Profiler, Recorder, TraceFormat, Undo
from ipygpu.frameworks.torch import generation, loaders
from ipygpu.system import patches

_DYNAMO = "torch._dynamo.convert_frame"
_COMPILED = ("CompiledFunction", "Torch-Compiled Region", "## Call CompiledFxGraph", "triton_")
_OWN_FILE = re.compile(r"(^|-packages[/\\])torch[/\\]|^(contextlib|functools)\.py$")
_FIXES = {
    Problem.PAGEABLE_COPIES: Fix(
        "Pass pin_memory=True to the DataLoader and non_blocking=True to .to(), so that the CPU need not wait "
        "for each copy."
    ),
    Problem.READING_RESULTS: Fix(
        "Keep .item(), .cpu(), .tolist() and printing a tensor out of the loop, or do them once in many steps."
    ),
    Problem.ALLOCATING: Fix(
        "Keep torch.cuda.empty_cache() out of the loop. If it is not there, the GPU is nearly full or the shapes "
        "keep changing: use a smaller batch, or pad to a few shapes."
    ),
    Problem.SMALL_COLLECTIVES: Fix(
        "Send fewer, larger messages. If these are gradients, let DistributedDataParallel reduce them, because it "
        "joins them into buckets. If you use it already, raise its bucket_cap_mb."
    ),
    Problem.RECOMPILING: Fix(
        "Give every step the same shapes and the same Python values, and compile the model only once. "
        "To see why it compiles again, run this and then the cell:",
        ("import torch; torch._logging.set_logs(recompiles=True)",),
    ),
    Problem.LAUNCH_OVERHEAD: Fix(
        "Do more work in each call: replace a loop over a tensor's items with one operation on the whole tensor, "
        "use a larger batch, or compile the model with torch.compile(model, mode='reduce-overhead')."
    ),
    Problem.COMPILED_BUT_NOT_GRAPHED: Fix(
        "Use a larger batch, or pass mode='reduce-overhead' where you compile the model, so that a CUDA graph "
        "launches its kernels together."
    ),
    Problem.UNFUSED_KERNELS: Fix("Compile the model with torch.compile(model), which fuses such kernels into fewer."),
    Problem.COULD_USE_BFLOAT16: Fix(
        "Use mixed precision, by running the forward pass and the loss in this block:",
        ("import torch", "with torch.autocast('cuda', dtype=torch.bfloat16): ..."),
    ),
    Problem.COULD_USE_FLOAT16: Fix(
        "Use mixed precision. Run the forward pass and the loss in this block and, for training, "
        "scale the loss with torch.amp.GradScaler:",
        ("import torch", "with torch.autocast('cuda', dtype=torch.float16): ..."),
    ),
    Problem.UNUSED_GPU: Fix("Move the model and its batches to the GPU, with .to('cuda')."),
}
_ACTIVITIES = {
    (loaders.MODULE, "__iter__"): Activity.INPUT,
    (loaders.MODULE, "__next__"): Activity.INPUT,
    (_DYNAMO, "_compile"): Activity.COMPILE,
    ("torch._inductor.compile_fx", "compile_fx_inner"): Activity.COMPILE,  # the backward pass compiles later
    ("torch.cuda", "synchronize"): Activity.WAIT,
    ("torch.cuda.streams", "synchronize"): Activity.WAIT,
}


def fixes_on(system: str) -> dict[Problem, Fix]:
    if system != "win32":
        return _FIXES
    # On a GPU, torch.compile needs Triton, and PyTorch for Windows does not bring it.
    text = "Do more work in each call: replace a loop over a tensor's items with one operation, or use a larger batch."
    return _FIXES | {Problem.LAUNCH_OVERHEAD: Fix(text), Problem.UNFUSED_KERNELS: Fix("")}


class TorchProfiler(Profiler):
    lists_unused_gpus = True
    lists_allocations = True
    memory_to_write, memory_for_file = 19, 6
    runs_one_op_at_a_time = True
    activities = _ACTIVITIES
    loading_frames = (("torch.utils.data._utils.fetch", "fetch"),)
    other_modules = (generation.MODULE, _DYNAMO)
    least_capability_to_compile = (7, 0)  # Triton's
    fixes = fixes_on(sys.platform)

    def recorder(self) -> Recorder:
        from ipygpu.frameworks.torch.recorder import TorchRecorder

        return TorchRecorder()

    def hook(self, marks: Marks, backend: Profiler) -> Undo:
        def compiling(code: CodeType, *_: object, **__: object) -> None:
            marks.compiling(code.co_name, "")

        undo = ExitStack()
        loaders.hook(undo, marks)
        generation.hook(undo, marks)
        patches.around(undo, sys.modules.get(_DYNAMO), "_compile", before=compiling)
        return undo.close

    def describe(self, batches: object, marks: Marks) -> Loader | None:
        return loaders.describe(batches, marks)

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        if trace_format is TraceFormat.NSIGHT:
            return Match.LIKELY if any("aten::" in name or "at::native::" in name for name in names) else Match.NO
        return Match.LIKELY if trace_format is TraceFormat.KINETO else Match.NO

    def loads_input_itself(self, op_name: str) -> bool:
        return "_SingleProcess" in op_name  # the iterator of a DataLoader that has no workers

    def is_call(self, op_name: str) -> bool:
        return op_name.startswith("aten::")

    def owns_file(self, file: str) -> bool:
        return bool(_OWN_FILE.search(file))

    def owns_annotation(self, name: str) -> bool:
        return name.startswith(("nccl:", "Optimizer.", "DistributedDataParallel."))

    def is_compiled(self, names: Collection[str], calls_per_kernel: float) -> bool:
        return any(name.startswith(_COMPILED) for name in names)

    def advise_on_input(self, slow: SlowInput) -> InputAdvice:
        return loaders.advise(slow)
