from __future__ import annotations

from importlib import import_module

# The ONNX model y = Relu(x) for four floats, since the target may have no package that writes one.
_VECTOR = b"\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04"
_GRAPH = b"\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x12\x01g\x5a\x0f\x0a\x01x" + _VECTOR + b"\x62\x0f\x0a\x01y" + _VECTOR
MODEL = b"\x08\x07\x42\x02\x10\x0d\x3a" + bytes([len(_GRAPH)]) + _GRAPH


def run() -> bool:
    numpy, onnxruntime = import_module("numpy"), import_module("onnxruntime")
    session = onnxruntime.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    (result,) = session.run(None, {"x": numpy.array([-1, 0, 1, 2], "float32")})
    if result.tolist() != [0, 0, 1, 2]:
        raise ArithmeticError("a model's output came out wrong")
    return "CUDAExecutionProvider" in session.get_providers()
