from __future__ import annotations

from importlib import import_module
from typing import Any


def run() -> bool:
    cuda, numpy = import_module("numba.cuda"), import_module("numpy")

    def double(values: Any) -> None:
        values[cuda.threadIdx.x] *= 2

    values = cuda.to_device(numpy.ones(4))
    cuda.jit(double)[1, 4](values)
    if values.copy_to_host().sum() != 8:
        raise ArithmeticError("a kernel's result came out wrong")
    return True
