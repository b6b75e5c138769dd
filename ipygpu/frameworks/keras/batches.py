"""Keras's part in `max_batch`: the variables of its models, optimizers and metrics, on any backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import BatchTrials, Copy
from ipygpu.frameworks.base.variable_copies import VariablesCopy
from ipygpu.system.introspection import bases, module_of, name_of, peek

_OPTIMIZERS = {"BaseOptimizer", "_BaseOptimizer"}


class KerasBatchTrials(BatchTrials):
    def copy(self, value: Any) -> Copy | None:
        kinds = _kinds_of(value)
        if kinds & {"Variable", "KerasVariable"}:
            return VariablesCopy(value, lambda: [value])
        if "SeedGenerator" in kinds:
            return VariablesCopy(value, lambda: [value.state])
        if not kinds & {"Layer", "Metric", *_OPTIMIZERS}:
            return None
        owners = [value]
        if "Model" in kinds and getattr(value, "optimizer", None) is not None:
            owners.append(value.optimizer)
        for owner in owners:
            _require_built(owner)
        return VariablesCopy(value, lambda: [variable for owner in owners for variable in _variables_of(owner)])

    def is_trained(self, value: object) -> bool:
        return bool(_kinds_of(value) & {"Model", *_OPTIMIZERS})

    def save_random_state(self) -> Callable[[], None] | None:
        get: Any = peek("keras.src.backend.common.global_state", "get_global_attribute")
        generator = get("global_seed_generator") if get else None
        if generator is None:
            return None
        state = generator.state.numpy().copy()
        return lambda: generator.state.assign(state.copy())


def _kinds_of(value: object) -> set[str]:
    return {name_of(base) for base in bases(type(value)) if module_of(base).startswith(("keras.", "tf_keras."))}


def _require_built(owner: Any) -> None:
    """Keras has no way to take variables away again."""
    kinds = _kinds_of(owner)
    if kinds & _OPTIMIZERS and not getattr(owner, "built", getattr(owner, "_built", False)):
        raise IpygpuError(
            "The Keras optimizer has no variables yet, so it could not be put back after a step. "
            "Call its build(model.trainable_variables), and then call max_batch again."
        )
    if "Model" in kinds and not owner.built:
        raise IpygpuError(
            "The Keras model has no weights yet, so it could not be put back after a step. "
            "Call the model once, and then call max_batch again."
        )


def _variables_of(owner: Any) -> list[Any]:
    """Without a model's metrics, which its first step makes, and which `fit` and `evaluate` reset anyway."""
    metrics = {id(variable) for metric in getattr(owner, "metrics", ()) for variable in metric.variables}
    return [variable for variable in owner.variables if id(variable) not in metrics]
