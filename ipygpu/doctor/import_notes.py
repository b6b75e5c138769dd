"""The note under a failed import of a GPU library: the check's finding for that library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ipygpu import frameworks
from ipygpu.system.exceptions import text_of

if TYPE_CHECKING:
    from ipygpu.findings import Finding

# With these words the error is about GPU code, whichever package was being imported.
_GPU_CODE = re.compile(
    r"undefined symbol: (_Z[A-Z]*(3c10|4c10d|2at|5torch|6caffe2|10tensorflow|3tsl|4absl)|(aoti_)?torch_)"
    r"|\blib(torch|c10|tensorflow|cu(?!rl|ps)|nv|nccl)\w*\.so|operator \w+::\w+ does not exist"
    r"|Could not load this library"
)
# These can be about any package, so they count only while a GPU library is being imported.
_FAILED_IMPORT = re.compile(
    r"No module named|undefined symbol|cannot open shared object|not found|[Nn]um[Pp]y|_ARRAY_API|CUDA"
    r"|[Pp]rotobuf|Descriptors cannot|cannot import name|jaxlib|Unable to convert function return value"
)
_MOST_CAUSES = 5


def cause_of(error: BaseException) -> Finding | None:
    text = text_of(error)
    is_gpu_code = _GPU_CODE.search(text)
    if not (is_gpu_code or _FAILED_IMPORT.search(text)):
        return None
    modules = [module for cause in reversed(list(_with_causes(error))) for module in _being_imported(cause)]
    is_known = any(module in frameworks.library_modules() or frameworks.of_package(module) for module in modules)
    return _finding_for(modules) if modules and (is_gpu_code or is_known) else None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Packages that import lazily put the real error under one of their own."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def _being_imported(error: BaseException) -> list[str]:
    """The top-level modules whose import the error ended, from the innermost."""
    names, step = [], error.__traceback__
    while step:
        name = step.tb_frame.f_globals.get("__name__")
        if step.tb_frame.f_code.co_name == "<module>" and type(name) is str and name != "__main__":
            names.append(name)
        step = step.tb_next
    if type(error) is ImportError and type(error.name) is str:  # a compiled module has no frame
        names.append(error.name)
    return [name.partition(".")[0] for name in reversed(names)]


def _finding_for(modules: list[str]) -> Finding | None:
    from dataclasses import replace

    from ipygpu.doctor.diagnosis import diagnose

    finding = next(filter(None, map(diagnose(libraries=True).why_import_fails, modules)), None)
    return replace(finding, severity="error") if finding else None
