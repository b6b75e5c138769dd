"""TensorFlow's part in `max_batch`: its variables, modules and generators."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ipygpu.frameworks.base.batches import BatchTrials, Copy
from ipygpu.frameworks.base.variable_copies import VariablesCopy
from ipygpu.system.introspection import attributes, bases, full_name_of, peek

_VARIABLE = "tensorflow.python.ops.variables.Variable"
_MODULE = "tensorflow.python.module.module.Module"
_GENERATORS = "tensorflow.python.ops.stateful_random_ops"


class TensorFlowBatchTrials(BatchTrials):
    not_restored = "TensorFlow can't put back the random state of functions such as tf.random.normal."

    def copy(self, value: Any) -> Copy | None:
        kinds = set(map(full_name_of, bases(type(value))))
        if _VARIABLE in kinds:
            return VariablesCopy(value, lambda: [value])
        if _MODULE in kinds:
            return VariablesCopy(value, lambda: value.variables)
        return VariablesCopy(value, lambda: [value.state]) if f"{_GENERATORS}.Generator" in kinds else None

    def is_trained(self, value: object) -> bool:
        return _MODULE in map(full_name_of, bases(type(value)))

    def save_random_state(self) -> Callable[[], None] | None:
        generator: Any = peek(_GENERATORS, "global_generator")
        if generator is None:
            return None
        state = generator.state.numpy().copy()
        return lambda: generator.state.assign(state.copy())

    def wait(self, result: object) -> None:
        if attributes(peek("tensorflow.python.eager.context", "_context")).get("_initialized"):
            sys.modules["tensorflow.python.eager.context"].async_wait()
