"""PyTorch's part in `max_batch`. `copies` saves tensors in RAM, and `heap` is a model of the caching allocator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ipygpu.frameworks.base.batches import BatchTrials, Copy, Layout, Traffic
from ipygpu.frameworks.torch.batches.copies import GeneratorCopy, TensorCopy
from ipygpu.frameworks.torch.batches.heap import TorchLayout
from ipygpu.system.introspection import peek

_TENSOR, _GENERATOR = ("torch", "Tensor"), ("torch", "Generator")
_MODULE, _OPTIMIZER = ("torch.nn", "Module"), ("torch.optim", "Optimizer")
_SCHEDULERS = (("torch.optim.lr_scheduler", "LRScheduler"), ("torch.optim.lr_scheduler", "ReduceLROnPlateau"))
_SCALERS = (("torch.amp", "GradScaler"), ("torch.cuda.amp", "GradScaler"))
_NEED_STATE = ("betas", "eps", "momentum")


class TorchBatchTrials(BatchTrials):
    def __init__(self) -> None:
        self._has_scaler = False

    def copy(self, value: object) -> Copy | None:
        if _is_a(value, _TENSOR):
            return TensorCopy(value)
        return GeneratorCopy(value) if _is_a(value, _GENERATOR) else None

    def parts(self, value: Any) -> Iterable[object] | None:
        if _is_a(value, ("torch.jit", "ScriptModule")):  # it keeps its tensors in C++
            return [*value.parameters(), *value.buffers()]
        if _is_a(value, *_SCALERS):
            self._has_scaler |= value.is_enabled()
        return () if _is_a(value, _MODULE, _OPTIMIZER, *_SCHEDULERS, *_SCALERS) else None

    def is_trained(self, value: Any) -> bool:
        if _is_a(value, _MODULE):
            return any(weight.requires_grad for weight in value.parameters())
        return _is_a(value, _OPTIMIZER, *_SCHEDULERS, *_SCALERS)

    def awaits_state(self, value: Any) -> bool:
        if not _is_a(value, _OPTIMIZER) or value.state:
            return False
        groups = [group for group in value.param_groups if any(group.get(option) for option in _NEED_STATE)]
        # A scaler skips the optimizer while gradients overflow, and the step may have cleared them since.
        return any(self._has_scaler or weight.grad is not None for group in groups for weight in group["params"])

    def save_random_state(self) -> Callable[[], None] | None:
        if peek("torch", "default_generator") is None:
            return None
        torch = sys.modules["torch"]
        states = [generator.get_state() for generator in (torch.default_generator, *torch.cuda.default_generators)]

        def restore() -> None:
            generators = (torch.default_generator, *torch.cuda.default_generators)
            for generator, state in zip(generators, states, strict=False):
                generator.set_state(state)
            for generator in generators[len(states) :]:  # CUDA started in a step
                generator.manual_seed(generator.initial_seed())

        return restore

    def capacity(self, device: str) -> int:
        cuda, index = sys.modules["torch.cuda"], _index(device)
        free, total = cuda.mem_get_info(index)
        fraction = 1.0
        if hasattr(cuda, "get_per_process_memory_fraction") and cuda.get_allocator_backend() == "native":
            fraction = cuda.get_per_process_memory_fraction(index)
        return int(min(free + cuda.memory_reserved(index), fraction * total))

    def traffic(self, device: str) -> Traffic | None:
        cuda = sys.modules["torch.cuda"]
        if cuda.get_allocator_backend() != "native":  # the others keep no totals
            return None
        stats = cuda.memory_stats_as_nested_dict(_index(device))
        count, size = (stats[name]["all"]["allocated"] for name in ("allocation", "allocated_bytes"))
        return Traffic(count, size, stats["num_ooms"])

    def layout(self, device: str) -> Layout:
        return TorchLayout(_index(device))


def _is_a(value: object, *classes: tuple[str, str]) -> bool:
    found = (peek(*path) for path in classes)
    return any(isinstance(cls, type) and issubclass(type(value), cls) for cls in found)


def _index(device: str) -> int:
    return int(device.partition(":")[2])
