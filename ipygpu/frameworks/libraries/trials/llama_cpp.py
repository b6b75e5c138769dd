from __future__ import annotations

from importlib import import_module


def run() -> bool:
    """With no model at hand, this is as far as it can go. The answer is yes only if it has found a device."""
    llama_cpp = import_module("llama_cpp")
    llama_cpp.llama_backend_init()
    return bool(llama_cpp.llama_supports_gpu_offload())
