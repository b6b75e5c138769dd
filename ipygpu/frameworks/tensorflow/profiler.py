"""How TensorFlow's captures are recognised and read, and the advice for them."""

from __future__ import annotations

from collections.abc import Collection

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Match, Problem, Profiler, Recorder, TraceFormat

_OWN_EVENTS = ("EagerExecute", "ExecutorState::", "SessionRun")
_FIXES = {
    Problem.SLOW_INPUT: Fix(
        "Prepare batches in parallel and ahead of time. If they fit in memory, add .cache() after the costly part. "
        "Python code in the pipeline, such as a py_function or a generator, still runs one call at a time.",
        ("dataset = dataset.map(prepare, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)",),
    ),
    Problem.SLOW_COPIES: Fix(
        "Copy less data: keep images as uint8 until they are on the GPU, and avoid .numpy() in the loop."
    ),
    Problem.RECOMPILING: Fix(
        "Give every step the same shapes (pad, or batch with drop_remainder=True), pass tensors in place of Python "
        "numbers, and make each tf.function once, outside the loop."
    ),
    Problem.LAUNCH_OVERHEAD: Fix(
        "Do more work in each Python call. Use a larger batch, or put @tf.function on your own training step. "
        "With Keras, run several steps in one call:",
        ("model.compile(..., steps_per_execution=32, jit_compile=True)",),
    ),
    Problem.BUSY_GPU: Fix(
        "Only less arithmetic or a faster GPU will help. Try mixed precision, before building the model:",
        ("keras.mixed_precision.set_global_policy('mixed_float16')",),
    ),
}


class TensorFlowProfiler(Profiler):
    config_modules = ("tf.config", "tensorflow.config")
    stops_from_any_thread = True
    fetches_batch_within_step = True
    fixes = _FIXES

    def recorder(self) -> Recorder:
        from ipygpu.frameworks.tensorflow.recorder import TensorFlowRecorder

        return TensorFlowRecorder()

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        # Never certain, because tf.data may be feeding another framework.
        if trace_format is TraceFormat.XPLANE and any(name.startswith(_OWN_EVENTS) for name in names):
            return Match.LIKELY
        return Match.NO
