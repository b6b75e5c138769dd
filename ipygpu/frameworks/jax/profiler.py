"""How JAX's captures are recognised and read, and the advice for them."""

from __future__ import annotations

from collections.abc import Collection

from ipygpu.findings import Fix
from ipygpu.frameworks.base.profiler import Match, Problem, Profiler, Recorder, TraceFormat

_FIXES = {
    Problem.RECOMPILING: Fix(
        "Give every step the same shapes and static arguments, and call jax.jit only once. "
        "To see why it compiles again:",
        ("jax.config.update('jax_explain_cache_misses', True)",),
    ),
    Problem.LAUNCH_OVERHEAD: Fix(
        "Put the whole step under jax.jit, use a larger batch, and don't read results in the loop."
    ),
}


class JaxProfiler(Profiler):
    config_modules = ("jax.config",)
    stops_from_any_thread = True
    runs_ahead_on_cpu = True
    fixes = _FIXES

    def recorder(self) -> Recorder:
        from ipygpu.frameworks.jax.recorder import JaxRecorder

        return JaxRecorder()

    def recognise(self, trace_format: TraceFormat, names: Collection[str]) -> Match:
        is_named = "jax_version" in names or any(name.startswith("PjitFunction") for name in names)
        return Match.CERTAIN if trace_format is TraceFormat.XPLANE and is_named else Match.NO
