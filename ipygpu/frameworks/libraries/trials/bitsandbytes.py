from __future__ import annotations

from importlib import import_module


def run() -> bool:
    functional, torch = import_module("bitsandbytes.functional"), import_module("torch")
    values = torch.ones(64, 64, device="cuda", dtype=torch.float16)
    if not torch.allclose(functional.dequantize_4bit(*functional.quantize_4bit(values)), values, atol=0.1):
        raise ArithmeticError("quantised values came back wrong")
    return True
