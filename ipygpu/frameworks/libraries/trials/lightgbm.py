from __future__ import annotations

from importlib import import_module


def run() -> bool:
    lightgbm, numpy = import_module("lightgbm"), import_module("numpy")
    data = lightgbm.Dataset(numpy.arange(200.0).reshape(100, 2), numpy.arange(100.0))
    lightgbm.train({"device_type": "cuda", "verbose": -1}, data, 1)
    return True
