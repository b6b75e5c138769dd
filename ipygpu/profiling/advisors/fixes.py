"""What to try for each problem. A framework's own advice, in its `Profiler.fixes`, comes before this."""

from __future__ import annotations

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.analysis.capture import AnalysedCapture

NO_ADVICE = Fix("")
_GENERAL = {
    Problem.SLOW_COPIES: Fix("Copy data that is reused to the GPU only once, and fetch results outside the loop."),
    Problem.PAGEABLE_COPIES: Fix("Copy from pinned memory, and start each copy before its data is needed."),
    Problem.READING_RESULTS: Fix("Don't read a result from the GPU in each step. Read them once in many steps."),
    Problem.ALLOCATING: Fix("Allocate the GPU's memory once, and reuse it in each step."),
    Problem.WARM_UP: Fix(
        "Run the cell again, with the same compiled functions. If it compiles only once, that run shows the real work."
    ),
    Problem.RECOMPILING: Fix("Give every step the same shapes, and compile the step only once, outside the loop."),
    Problem.NEW_SHAPES: Fix("Give every step the same shapes."),
    Problem.NEW_FUNCTION: Fix("Compile the step only once, outside the loop."),
    Problem.LAUNCH_OVERHEAD: Fix("Compile the whole step, use a larger batch, and don't read results in the loop."),
    Problem.COMPILED_BUT_NOT_GRAPHED: Fix("Use a larger batch, or run several steps in each call."),
    Problem.UNFUSED_KERNELS: NO_ADVICE,
    Problem.COULD_USE_FLOAT16: Fix("Do the matrix products in float16. For training, scale the loss as well."),
    Problem.COULD_USE_BFLOAT16: Fix("Do the matrix products in bfloat16."),
    Problem.SMALL_COLLECTIVES: Fix("Send fewer, larger messages, by joining the tensors before you exchange them."),
    Problem.UNUSED_GPU: Fix("Put the model and its batches on the GPU."),
}


def fix_for(capture: AnalysedCapture, problem: Problem) -> Fix:
    return capture.profiler.fixes.get(problem) or _GENERAL[problem]


def can_compile(capture: AnalysedCapture) -> bool:
    return capture.capability is None or capture.capability >= capture.profiler.least_capability_to_compile
