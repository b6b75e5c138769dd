from __future__ import annotations

from importlib import import_module


def run() -> bool:
    cupy = import_module("cupy")
    ones = cupy.ones((8, 8))  # the first compiles a kernel, and the product needs cuBLAS
    if float((ones @ ones).sum()) != 512:
        raise ArithmeticError("a matrix product came out wrong")
    return True
