"""Stops the two things that would fail half way while tensors are offloaded, before they have changed anything."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ipygpu.frameworks.torch.offloading.census import Entry, is_accumulator, read, torch_module

_RESTORE = "Run %gpumem --restore, or ipygpu.restore(), and then try again."


class Guards:
    def __init__(self, is_offloaded: Callable[[object], bool]) -> None:
        self._is_offloaded = is_offloaded
        self._handles: list[Any] = []

    def protect(self, entries: Iterable[Entry]) -> None:
        if not self._handles:
            register = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook
            self._handles.append(register(self._check_step))
        for entry in entries:
            for node in entry.nodes:
                self._handles.append(node.register_prehook(_refuse_gpu_graph))

    def remove(self) -> None:
        while self._handles:
            self._handles[-1].remove()
            self._handles.pop()

    def _check_step(self, optimizer: Any, *_: object) -> None:
        """A step on the CPU is fine. One that finds a parameter apart from its state would update only some."""
        __tracebackhide__ = True
        tensor_class = torch_module().Tensor
        for parameter, state in optimizer.state.items():
            if isinstance(parameter, tensor_class) and isinstance(state, dict):
                tensors = [parameter, *(value for value in state.values() if isinstance(value, tensor_class))]
                if any(tensor.is_cuda for tensor in tensors) and any(map(self._is_offloaded, tensors)):
                    raise RuntimeError(f"Only some of this optimizer's tensors are on the GPU. {_RESTORE}")


def _refuse_gpu_graph(_: object) -> None:
    """Backward frees each node's saved tensors as it goes, so an error further on would lose the graph."""
    __tracebackhide__ = True
    raise RuntimeError(f"This graph was built on the GPU, and its tensors are now offloaded to RAM. {_RESTORE}")


def retire_cpu_graphs(entries: Iterable[Entry]) -> None:
    """A graph that was built on offloaded parameters would give them gradients on the CPU after they have returned."""
    torch = torch_module()
    for entry in entries:
        if any(map(is_accumulator, entry.nodes)) and read(entry.tensor, "requires_grad"):
            with torch.inference_mode(False), torch.enable_grad():
                # It leads to the present accumulator, which the parameter drops when it changes device.
                for accumulator, _ in _any_result_of(entry.tensor).grad_fn.next_functions:
                    accumulator.register_prehook(_refuse_cpu_graph)


def _any_result_of(tensor: Any) -> Any:
    return read(tensor, "clone")() if read(tensor, "is_sparse") else read(tensor, "view_as")(tensor)


def _refuse_cpu_graph(_: object) -> None:
    __tracebackhide__ = True
    raise RuntimeError("This graph was built on the CPU, while its tensors were offloaded. Run the forward pass again.")
