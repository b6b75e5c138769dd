"""AutoGraph rewrites a mapped function into a temporary file, together with any function that is defined inside it."""

from __future__ import annotations

from typing import Any

from ipygpu.frameworks.base.profiler import Origin
from ipygpu.system.introspection import peek


def origins(file: str) -> dict[int, Origin] | None:
    if "__autograph_generated" not in file:
        return None
    transpiler: Any = peek("tensorflow.python.autograph.impl.api", "_TRANSPILER")
    conversions = [found for by_options in list(transpiler._cache._cache.values()) for found in by_options.values()]
    return {
        generated.lineno: Origin(origin.loc.filename, origin.loc.lineno, origin.function_name or "<lambda>")
        for conversion in conversions
        if getattr(conversion.module, "__file__", None) == file
        for generated, origin in conversion.source_map.items()
    }
