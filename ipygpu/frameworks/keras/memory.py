"""Keras 2 and 3: which objects are models, optimizers and weights. The tensors in them are the backend's."""

from __future__ import annotations

import gc
import re

from ipygpu.frameworks.base.memory import OPAQUE, Kind, Memory
from ipygpu.system.introspection import attributes, is_empty

_CLASS_NAME = re.compile(r"(?:keras|tf_keras)\..*\.(\w+)")
# Most of a layer's objects are under these, which lead to no tensor that its other attributes don't.
_BOOKKEEPING = {
    "_build_shapes_dict",
    "_call_context_args",
    "_call_has_context_arg",
    "_call_signature",
    "_dtype_policy",
    "_inbound_nodes",
    "_input_spec",
    "_outbound_nodes",
    "_self_unconditional_checkpoint_dependencies",
    "_self_unconditional_dependency_names",
    "_torch_params",
    "_tracked",
    "_tracker",
    "build",
    "call_signature_parameters",
}


class KerasMemory(Memory):
    def kind_of(self, cls: type, name: str) -> Kind | None:
        match = _CLASS_NAME.fullmatch(name)
        return _KINDS.get(match[1]) if match else None


def _path(variable: object) -> str | None:
    path = attributes(variable).get("_path")
    return path if type(path) is str else None


def _layer_parts(layer: object) -> list[tuple[str, object]]:
    fields = dict(attributes(layer))
    fields.update(fields.pop("_modules", {}))  # on PyTorch, where a layer is a module too
    return [
        (f".{name}", value)
        for name, value in fields.items()
        if gc.is_tracked(value) and name not in _BOOKKEEPING and not is_empty(value)
    ]


def _variable_parts(variable: object) -> list[tuple[str, object]]:
    return [("", attributes(variable).get("_value"))]


_VARIABLE = Kind("variable", parts=_variable_parts, title=_path)
_KINDS = {
    "Layer": Kind("model", parts=_layer_parts),
    **dict.fromkeys(("Variable", "KerasVariable"), _VARIABLE),
    **dict.fromkeys(("Optimizer", "BaseOptimizer", "OptimizerV2"), Kind("optimizer")),
    **dict.fromkeys(("Tracker", "KerasTensor", "Node", "DTypePolicy", "InputSpec"), OPAQUE),
}
