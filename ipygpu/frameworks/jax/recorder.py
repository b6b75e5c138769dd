"""JAX's profiler."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ipygpu.profiling.recorders import AlreadyRunningError, EndStep, begin_xla_step
from ipygpu.system.introspection import peek

jax = importlib.import_module("jax")
_BRIDGE = "jax._src.xla_bridge"


class Recorder:
    stops_from_any_thread = True

    def start(self, folder: Path) -> None:
        options = {}
        if hasattr(jax.profiler, "ProfileOptions"):
            options["profiler_options"] = jax.profiler.ProfileOptions()
            options["profiler_options"].python_tracer_level = 0  # it slows every Python call
        try:
            jax.profiler.start_trace(str(folder), **options)
        except RuntimeError as error:
            if "already been started" in str(error) or "Another profil" in str(error):
                raise AlreadyRunningError("jax.profiler.stop_trace()") from None
            raise

    def stop(self) -> None:
        try:
            jax.profiler.stop_trace()
        except BaseException:
            # After a failed write JAX believes that it is still tracing, and would refuse every later capture.
            importlib.import_module("jax._src.profiler")._profile_state.reset()
            raise

    def backlog(self) -> Callable[[], object] | None:
        pending = []
        for array in jax.live_arrays():
            with suppress(Exception):  # it was donated, or its computation failed
                pending += [] if array.is_ready() else [array]
        return (lambda: jax.block_until_ready(pending)) if pending else None

    def runtime_starter(self) -> tuple[object, str] | None:
        return None if peek(_BRIDGE, "_backends") else (sys.modules.get(_BRIDGE), "backends")

    def begin_step(self, number: int) -> EndStep:
        return begin_xla_step(self.annotate("train"), number)

    def annotate(self, name: str) -> AbstractContextManager[object]:
        annotation: AbstractContextManager[object] = jax.profiler.TraceAnnotation(name)
        return annotation

    def watch_optimizers(self, on_step: Callable[[], None]) -> Callable[[], None]:
        return lambda: None  # inside a jitted function, Python does not see them run

    def uses_gpu(self) -> bool:
        return bool(jax.default_backend() == "gpu")
