"""Copies in RAM of variables that have `numpy` and `assign`, as TensorFlow's and Keras's do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import Copy


class VariablesCopy(Copy):
    def __init__(self, owner: object, variables: Callable[[], Iterable[Any]]) -> None:
        self._owner, self._list = owner, variables
        self._variables = list({id(variable): variable for variable in variables()}.values())
        self.size = sum(map(_size_of, self._variables))

    def take(self) -> None:
        self._values = [sys.modules["numpy"].array(variable.numpy()) for variable in self._variables]

    def restore(self) -> object:
        for variable, values in zip(self._variables, self._values, strict=True):
            variable.assign(values.copy())  # on the CPU, a variable may take the array over
        if len({id(variable) for variable in self._list()}) > len(self._variables):
            raise IpygpuError("the step gave it new variables, which keep their trained values")
        return self._owner


def _size_of(variable: Any) -> int:
    dtype = str(getattr(variable.dtype, "name", variable.dtype))
    size = next((bits // 8 for bits in (128, 64, 32, 16) if dtype.endswith(str(bits))), 1)
    for length in variable.shape:
        size *= length or 1
    return size
