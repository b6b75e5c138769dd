from __future__ import annotations

from importlib import import_module


def run() -> bool:
    keras = import_module("keras")
    output = keras.layers.Dense(2)(import_module("numpy").ones((2, 2), "float32"))
    place = output.devices() if hasattr(output, "devices") else getattr(output, "device", "cpu")
    return "cpu" not in str(place).lower()
