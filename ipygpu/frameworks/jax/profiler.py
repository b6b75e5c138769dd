"""How JAX's captures are recognised and read, and the advice for them."""

from __future__ import annotations

from collections.abc import Collection

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Activity, Marks, Match, Problem, Profiler, Recorder, TraceFormat, Undo
from ipygpu.frameworks.jax import compiles

_FIXES = {
    Problem.RECOMPILING: Fix(
        "Give every step the same shapes and static arguments, and call jax.jit only once. "
        "To see why it compiles again:",
        ("import jax; jax.config.update('jax_explain_cache_misses', True)",),
    ),
    Problem.NEW_SHAPES: Fix("Pad the arguments to one shape, or to a few. JAX compiles a function for each new shape."),
    Problem.NEW_FUNCTION: Fix(
        "Call jax.jit once, outside the loop, and call its result in every step. "
        "If you do that already, a static argument changes in each call: make it an ordinary one."
    ),
    Problem.LAUNCH_OVERHEAD: Fix("Put the whole step in one function, under @jax.jit, or use a larger batch."),
}
_ACTIVITIES = {
    ("jax._src.interpreters.partial_eval", "trace_to_jaxpr_dynamic"): Activity.COMPILE,
    ("jax._src.pjit", "_trace_for_jit"): Activity.COMPILE,
    ("jax._src.pjit", "_resolve_and_lower"): Activity.COMPILE,
    (compiles.MODULE, "lower_sharding_computation"): Activity.COMPILE,
    (compiles.MODULE, "compile"): Activity.COMPILE,
    ("jax._src.api", "block_until_ready"): Activity.WAIT,
    ("jax._src.array", "_value"): Activity.WAIT,
}


class JaxProfiler(Profiler):
    config_modules = ("jax.config",)
    stops_from_any_thread = True
    memory_to_write, memory_for_file = 8, 25
    activities = _ACTIVITIES
    runs_ahead_on_cpu = True
    many_calls = 30
    fixes = _FIXES

    def recorder(self) -> Recorder:
        from ipygpu.frameworks.jax.recorder import JaxRecorder

        return JaxRecorder()

    def hook(self, marks: Marks, backend: Profiler) -> Undo:
        return compiles.hook(marks)

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        if trace_format is TraceFormat.NSIGHT:  # XLA's ranges name the module, and JAX names that after jit
            is_jitted = any("hlo_module=jit_" in name or "hlo_module=pjit_" in name for name in names)
            return Match.CERTAIN if is_jitted else Match.NO
        is_named = "jax_version" in names or any(map(self.is_call, names))
        return Match.CERTAIN if trace_format is TraceFormat.XPLANE and is_named else Match.NO

    def is_compiled(self, names: Collection[str], calls_per_kernel: float) -> bool:
        return calls_per_kernel < 1 / 3  # one operation seldom launches more than two kernels

    def is_call(self, op_name: str) -> bool:
        return op_name.startswith("PjitFunction")
