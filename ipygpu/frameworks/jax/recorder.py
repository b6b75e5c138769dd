"""Recording with JAX's own profiler. Importing this imports JAX."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ipygpu.frameworks.base.profiler import AlreadyRunningError
from ipygpu.frameworks.base.xla_recorder import XlaRecorder
from ipygpu.system.introspection import peek

jax = importlib.import_module("jax")
_BRIDGE = "jax._src.xla_bridge"


class JaxRecorder(XlaRecorder):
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

    def pending_work(self) -> Callable[[], object] | None:
        pending = []
        for array in jax.live_arrays():
            with suppress(Exception):  # it was donated, or its computation failed
                if not array.is_ready():
                    pending.append(array)
        return (lambda: jax.block_until_ready(pending)) if pending else None

    def runtime_starter(self) -> tuple[object, str] | None:
        return None if peek(_BRIDGE, "_backends") else (sys.modules.get(_BRIDGE), "backends")

    def annotate(self, name: str) -> AbstractContextManager[object]:
        annotation: AbstractContextManager[object] = jax.profiler.TraceAnnotation(name)
        return annotation

    def uses_gpu(self) -> bool:
        return bool(jax.default_backend() == "gpu")
