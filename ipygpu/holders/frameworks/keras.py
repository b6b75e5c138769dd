"""Keras 2 and 3: which objects are models, optimizers and weights. The tensors in them are the backend's."""

from __future__ import annotations

import re

from ipygpu.holders.inspecting import attributes
from ipygpu.holders.model import Kind

_NAME = re.compile(r"(?:keras|tf_keras)\..*\.(\w+)")


def kind_of(cls: type, name: str) -> Kind | None:
    match = _NAME.fullmatch(name)
    return _KINDS.get(match[1]) if match else None


def _path(variable: object) -> str | None:
    path = attributes(variable).get("_path")
    return path if type(path) is str else None


_VARIABLE = Kind("variable", parts=lambda variable: [(".value", attributes(variable).get("_value"))], title=_path)
_KINDS = {
    "Layer": Kind("model"),
    **dict.fromkeys(("Variable", "KerasVariable"), _VARIABLE),
    **dict.fromkeys(("Optimizer", "BaseOptimizer", "OptimizerV2"), Kind("optimizer")),
}
