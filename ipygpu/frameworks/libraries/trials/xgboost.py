from __future__ import annotations

from importlib import import_module


def run() -> bool:
    numpy, xgboost = import_module("numpy"), import_module("xgboost")
    if not xgboost.build_info()["USE_CUDA"]:
        return False
    data = xgboost.DMatrix(numpy.eye(8), label=numpy.arange(8))
    settings = {"tree_method": "gpu_hist"} if xgboost.__version__.startswith("1.") else {"device": "cuda"}
    # With no GPU to be had it only warns, and changes its own setting.
    return '"device":"cpu"' not in xgboost.train(settings, data, 1).save_config()
