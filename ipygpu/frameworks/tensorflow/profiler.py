"""How TensorFlow's captures are recognised and read, and the advice for them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ipygpu.findings import Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import (
    Activity,
    Marks,
    Match,
    Origin,
    Problem,
    Profiler,
    Recorder,
    TraceFormat,
    Undo,
)
from ipygpu.frameworks.tensorflow import autograph, pipelines
from ipygpu.system import patches
from ipygpu.system.introspection import peek

_OWN_EVENTS = ("EagerExecute", "ExecutorState::", "SessionRun")
_GRAPHS = "tensorflow.python.framework.func_graph"
_ITERATORS = "tensorflow.python.data.ops.iterator_ops"
_TRACING = "tensorflow.python.eager.polymorphic_function.tracing_compilation"
_FIXES = {
    Problem.SLOW_COPIES: Fix(
        "Copy less data: keep images as uint8 until they are on the GPU, and avoid .numpy() in the loop."
    ),
    Problem.RECOMPILING: Fix(
        "Give every step the same shapes (pad, or batch with drop_remainder=True), pass tensors in place of Python "
        "numbers, and make each tf.function once, outside the loop."
    ),
    Problem.NEW_SHAPES: Fix(
        "Pass tensors in place of Python numbers that change. If it is the shapes that change, pad them to one size, "
        "or pass reduce_retracing=True to tf.function."
    ),
    Problem.NEW_FUNCTION: Fix("Make the tf.function once, outside the loop, and call that one in every step."),
    Problem.LAUNCH_OVERHEAD: Fix("Put the whole step in one function, under @tf.function, or use a larger batch."),
    Problem.COULD_USE_FLOAT16: Fix(
        "Use mixed precision, by running this before you build the model:",
        ("import keras; keras.mixed_precision.set_global_policy('mixed_float16')",),
    ),
    Problem.COULD_USE_BFLOAT16: Fix(
        "Use mixed precision, by running this before you build the model:",
        ("import keras; keras.mixed_precision.set_global_policy('mixed_bfloat16')",),
    ),
}
_ACTIVITIES = {
    (_ITERATORS, "_next_internal"): Activity.INPUT,
    (_ITERATORS, "get_next_as_optional"): Activity.INPUT,
    (_GRAPHS, "func_graph_from_py_func"): Activity.COMPILE,
    (_TRACING, "_create_concrete_function"): Activity.COMPILE,
    ("tensorflow.python.framework.ops", "_numpy"): Activity.WAIT,
}


class TensorFlowProfiler(Profiler):
    config_modules = ("tf.config", "tensorflow.config")
    stops_from_any_thread = True
    memory_to_write, memory_for_file = 4, 20
    activities = _ACTIVITIES
    loading_frames = (("tensorflow.python.ops.script_ops", "__call__"),)
    fetches_batch_within_step = True
    many_calls = 30
    fixes = _FIXES

    def recorder(self) -> Recorder:
        from ipygpu.frameworks.tensorflow.recorder import TensorFlowRecorder

        return TensorFlowRecorder()

    def hook(self, marks: Marks, backend: Profiler) -> Undo:
        depth = 0

        @contextmanager
        def tracing(name: str = "", _: object = None, args: Any = (), *__: object, **___: object) -> Iterator[None]:
            nonlocal depth
            if not depth:  # a branch or a loop's body is traced inside its function
                with suppress(Exception):
                    marks.compiling(str(name), ", ".join(map(_signature, args or ())))
            depth += 1
            try:
                yield
            finally:
                depth -= 1

        def iterating(dataset: object) -> None:
            if loader := marks.describe(dataset):
                loader.epochs += 1

        undo = ExitStack()
        patches.within(undo, sys.modules.get(_GRAPHS), "func_graph_from_py_func", tracing)
        patches.around(undo, peek(pipelines.MODULE, "DatasetV2"), "__iter__", before=iterating)
        return undo.close

    def describe(self, batches: object, marks: Marks) -> Loader | None:
        return pipelines.describe(batches, marks)

    def origins(self, file: str) -> dict[int, Origin] | None:
        return autograph.origins(file)

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        # Never certain, because tf.data may be feeding another framework.
        if trace_format is TraceFormat.XPLANE and any(name.startswith(_OWN_EVENTS) for name in names):
            return Match.LIKELY
        if trace_format is TraceFormat.NSIGHT and any("tensorflow::" in name for name in names):  # its kernels
            return Match.LIKELY
        return Match.NO

    def fetches_out_of_sight(self, names: Collection[str]) -> bool:
        fetches = [name for name in names if "IteratorGetNext" in name]
        return bool(fetches) and not any(name.startswith("EagerLocalExecute") for name in fetches)

    def is_compiled(self, names: Collection[str], calls_per_kernel: float) -> bool:
        return calls_per_kernel < 1 / 3  # one operation seldom launches more than two kernels

    def is_call(self, op_name: str) -> bool:
        return op_name == "EagerExecute"

    def advise_on_input(self, slow: SlowInput) -> InputAdvice:
        return pipelines.advise(slow)


def _signature(argument: Any) -> str:
    """What makes a tf.function trace again: a tensor's type and shape, or a Python number's value."""
    if isinstance(argument, bool | int | float | None):
        return repr(argument)
    if isinstance(argument, tuple | list):
        return f"({', '.join(map(_signature, argument))})"
    if hasattr(argument, "dtype") and hasattr(argument, "shape"):
        return f"{argument.dtype.name}[{','.join(map(str, argument.shape))}]"
    return type(argument).__name__
