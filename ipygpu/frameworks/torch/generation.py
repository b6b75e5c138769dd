"""Step marks for the tokens that `generate()` makes, in Hugging Face's transformers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ipygpu.frameworks.base.profiler import Marks, StepSource
from ipygpu.system import patches
from ipygpu.system.introspection import peek

MODULE = "transformers.generation.utils"


def hook(undo: ExitStack, marks: Marks) -> None:
    depth = 0  # an assistant model generates inside the main one's step

    @contextmanager
    def generating(*_: object, **__: object) -> Iterator[None]:
        nonlocal depth
        depth += 1
        if depth == 1:
            marks.begin_step(StepSource.TOKEN)
        try:
            yield
        finally:
            depth -= 1
            if not depth:
                marks.end_loop(StepSource.TOKEN)

    def after_token() -> None:
        if depth == 1:
            marks.end_step(StepSource.TOKEN)
            marks.begin_step(StepSource.TOKEN)

    patches.within(undo, peek(MODULE, "GenerationMixin"), "generate", generating)
    # Every way of decoding asks once for each token whether to stop.
    patches.around(undo, peek(MODULE, "StoppingCriteriaList"), "__call__", after=after_token)
