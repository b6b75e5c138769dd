from __future__ import annotations

from importlib import import_module


def run() -> bool:
    torch = import_module("torch")
    import_module("triton.runtime").driver.active.get_current_target()  # this builds its module with the C compiler
    values = torch.ones(4, device="cuda")
    if torch.compile(lambda tensor: tensor * 2 + 1)(values).sum().item() != 12:
        raise ArithmeticError("a compiled function's result came out wrong")
    return True
