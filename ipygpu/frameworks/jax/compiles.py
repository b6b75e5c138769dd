"""Learning which function JAX compiles, and for which shapes. It tells this only to its log."""

from __future__ import annotations

import logging
import re

from ipygpu.frameworks.base.profiler import Marks, Undo

MODULE = "jax._src.interpreters.pxla"


def hook(marks: Marks) -> Undo:
    logger = logging.getLogger(MODULE)
    own_level, shown_from = logger.level, logger.getEffectiveLevel()

    def read(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Compiling %s ") and isinstance(record.args, tuple):
            name = re.sub(r"^jit\((.*)\)$", r"\1", str(record.args[0]))
            shapes = next((part for part in record.args[1:] if isinstance(part, tuple | list)), ())
            marks.compiling(name, ", ".join(re.sub(r"^ShapedArray\((.*)\)$", r"\1", str(shape)) for shape in shapes))
        return record.levelno >= shown_from

    def undo() -> None:
        logger.removeFilter(read)
        logger.setLevel(own_level)

    logger.addFilter(read)
    logger.setLevel(logging.DEBUG)
    return undo
