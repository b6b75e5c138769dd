"""What to try for each problem. A framework's own advice, in its `Profiler.fixes`, comes before this."""

from __future__ import annotations

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.analysis.capture import AnalysedCapture

NO_ADVICE = Fix("")
_GENERAL = {
    Problem.SLOW_COPIES: Fix("Copy data that is reused to the GPU only once, and fetch results outside the loop."),
    Problem.WARM_UP: Fix(
        "Run the cell again, with the same compiled functions. If it compiles only once, that run shows the real work."
    ),
    Problem.RECOMPILING: Fix("Give every step the same shapes, and compile the step only once, outside the loop."),
    Problem.NEW_SHAPES: Fix("Give every step the same shapes."),
    Problem.NEW_FUNCTION: Fix("Compile the step only once, outside the loop."),
    Problem.LAUNCH_OVERHEAD: Fix("Compile the whole step, use a larger batch, and don't read results in the loop."),
    Problem.BUSY_GPU: Fix(
        "Only less arithmetic or a faster GPU will help. Try bfloat16 for the kernels at the top of the list."
    ),
    Problem.UNUSED_GPU: Fix("Put the model and its batches on the GPU."),
}


def fix_for(capture: AnalysedCapture, problem: Problem) -> Fix:
    return capture.profiler.fixes.get(problem) or _GENERAL[problem]
