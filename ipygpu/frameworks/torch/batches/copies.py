"""Copies in RAM of PyTorch's tensors and generators."""

from __future__ import annotations

import sys
import weakref
from typing import Any, NamedTuple

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.batches import Copy


class GeneratorCopy(Copy):
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def take(self) -> None:
        self._state = self._generator.get_state()

    def restore(self) -> object:
        return self._generator.set_state(self._state)


class _Form(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any


class TensorCopy(Copy):
    """A tensor's values and its gradient."""

    def __init__(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(tensor):
            raise IpygpuError(
                "The model has a lazy layer that has no weights yet, so it could not be put back after a step. "
                "Call the model once, and then call max_batch again."
            )
        self._form = _form_of(tensor)
        self._device, self._requires_grad = tensor.device, tensor.requires_grad
        # A step may replace a gradient or a buffer. To hold the old one would take room that training does not.
        self._find = weakref.ref(tensor)
        can_be_remade = type(tensor) is torch.Tensor and tensor.is_leaf and tensor.is_cuda
        self._held = None if can_be_remade else tensor
        self._gradient = TensorCopy(tensor.grad) if tensor.is_leaf and tensor.grad is not None else None
        self.size = _size_of(tensor) + (self._gradient.size if self._gradient else 0)

    def take(self) -> None:
        tensor: Any = self._find()
        if not tensor.is_meta:
            self._values = (_bytes_of(tensor) if self._form else tensor.detach()).to("cpu", copy=True)
        if self._gradient:
            self._gradient.take()

    def make_room(self) -> None:
        tensor = self._find()
        saved = self._gradient._find() if self._gradient else None
        if tensor is not None and tensor.is_leaf and tensor.grad is not saved:
            tensor.grad = None

    def restore(self) -> object:
        tensor: Any = self._find()
        if self._device.type == "meta":
            return tensor
        if tensor is None:
            tensor = self._remade()
        elif _form_of(tensor) != self._form:  # the step has converted, moved or resized it
            tensor.data = self._remade()
        elif self._form:
            _bytes_of(tensor).copy_(self._values)
        else:
            with sys.modules["torch"].no_grad():
                tensor.copy_(self._values.to(self._device) if tensor.is_sparse else self._values)
        if tensor.is_leaf:
            tensor.requires_grad = self._requires_grad
            if self._gradient:
                tensor.grad = self._gradient.restore()
        self._find = weakref.ref(tensor)
        return tensor

    def _remade(self) -> Any:
        if self._form is None:
            return self._values.to(self._device, copy=True)
        shape, strides, dtype, device = self._form
        tensor = sys.modules["torch"].empty_strided(shape, strides, dtype=dtype, device=device)
        _bytes_of(tensor).copy_(self._values)
        return tensor


def _form_of(tensor: Any) -> _Form | None:
    """None for a tensor that is more than one stretch of bytes, such as a sparse one or a DTensor."""
    torch = sys.modules["torch"]
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        return None
    return _Form(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


def _size_of(tensor: Any) -> int:
    if tensor.is_meta or not tensor.numel():
        return 0
    if tensor.is_sparse:
        return _size_of(tensor._indices()) + _size_of(tensor._values())
    length = tensor.numel()
    if form := _form_of(tensor):
        length = 1 + sum((count - 1) * stride for count, stride in zip(form.shape, form.strides, strict=True))
    return int(length * tensor.element_size())


def _bytes_of(tensor: Any) -> Any:
    """From its first element to its last. These copy with no temporary on the GPU, whatever the strides."""
    torch = sys.modules["torch"]
    start = tensor.storage_offset() * tensor.element_size()
    view = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return view.set_(tensor.untyped_storage(), start, (_size_of(tensor),))
