"""What to try for each problem. A framework's own advice, in its `Profiler.fixes`, comes before this."""

from __future__ import annotations

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.analysis.capture import AnalysedCapture

_GENERAL = {
    Problem.SLOW_INPUT: Fix(
        "Prepare the next batch while this one is computed: in worker processes, or with a prefetching loader."
    ),
    Problem.SLOW_COPIES: Fix("Copy data that is reused to the GPU only once, and fetch results outside the loop."),
    Problem.WARM_UP: Fix(
        "Compiling happens only once. Run the cell again, with the same model, to profile the work that follows it."
    ),
    Problem.RECOMPILING: Fix("Give every step the same shapes, and compile the step only once, outside the loop."),
    Problem.LAUNCH_OVERHEAD: Fix("Compile the whole step, use a larger batch, and don't read results in the loop."),
    Problem.SLOW_PYTHON: Fix(
        "Run the cell under %%prun to find the slow Python function. If that function loads the batches, "
        "write the loop like this, so that its time counts as a wait for input:",
        ("for batch in ipygpu.steps(batches): ...",),
    ),
    Problem.BUSY_GPU: Fix(
        "Only less arithmetic or a faster GPU will help. Try bfloat16 for the kernels at the top of the list."
    ),
    Problem.BUSY_CPU: Fix("A GPU would help most. Otherwise, start with the operations at the top of the list."),
    Problem.UNUSED_GPU: Fix("Put the model and its batches on the GPU."),
}


def fix_for(capture: AnalysedCapture, problem: Problem) -> Fix:
    return capture.profiler.fixes.get(problem) or _GENERAL[problem]
