"""TensorFlow: eager tensors and variables, and an allocator that never gives memory back."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

from ipygpu.frameworks.base.memory import HOST, MIB, OPAQUE, Block, Failure, Kind, Memory, Pool, Setting, no_parts
from ipygpu.frameworks.base.settings import advised_setting, value_in_force
from ipygpu.system.introspection import attributes, name_of, peek

_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"
_UNSIZED = ("string", "variant", "resource")
# Older releases refuse to export any other type, and then never free the tensor.
_EXPORTABLE = ("float16", "float32", "float64", "bfloat16", "int8", "int16", "int32", "int64", "uint8")
_LARGEST_GPU_READ = 64 * MIB
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class TensorFlowMemory(Memory):
    def kind_of(self, cls: type, name: str) -> Kind | None:
        return _KINDS.get(name.removeprefix("tensorflow.python."))

    def pools(self) -> list[Pool]:
        context = _context()
        if not attributes(context).get("_initialized"):
            return []
        found: dict[str, Pool] = {}
        for index, (device, limit) in enumerate(_logical_gpus()):
            info = context.get_memory_info(f"GPU:{index}")  # it does not say what is reserved
            if earlier := found.get(device):  # the parts of a split GPU have no peak or limit in common
                found[device] = Pool("tensorflow", device, earlier.in_use + info["current"])
            elif info["peak"] or info["current"]:
                found[device] = Pool("tensorflow", device, info["current"], info["peak"], limit=limit)
        return list(found.values())

    def preallocation(self) -> Setting | None:
        if peek("tensorflow", "__version__") is None:
            return None
        state = attributes(_context())
        forced = value_in_force("tensorflow", _GROWTH)
        grows = forced == "true" or (forced != "false" and any((state.get("_memory_growth_map") or {}).values()))
        has_limit = any(physical.device_type == "GPU" for physical in state.get("_virtual_device_map") or ())
        return None if grows or has_limit else advised_setting("tensorflow", _GROWTH, "true")

    def defragmentation(self, failure: Failure) -> Setting | None:
        variable, value = "TF_GPU_ALLOCATOR", "cuda_malloc_async"
        is_in_force = value_in_force("tensorflow", variable) == value
        return None if is_in_force else advised_setting("tensorflow", variable, value)

    def higher_limit(self) -> str:
        return "Restart the kernel, and raise memory_limit in tf.config.set_logical_device_configuration."


def _context() -> Any:
    return peek("tensorflow.python.eager.context", "_context")


def _logical_gpus() -> list[tuple[str, int | None]]:
    """The device behind each of `GPU:0`, `GPU:1`..., after `set_visible_devices` and any splitting, and its limit."""
    state = attributes(_context())
    return [
        (f"cuda:{physical.name.rpartition(':')[2]}", int(split.memory_limit * MIB) if split else None)
        for physical in state.get("_visible_device_list") or ()
        if physical.device_type == "GPU"
        for split in state["_virtual_device_map"].get(physical) or [None]
    ]


def _device(name: str) -> str | None:
    """None for another machine's."""
    if not name.startswith("/job:localhost/"):
        return None
    kind, index = name.split(":")[-2:]
    if kind == "GPU":
        return _logical_gpus()[int(index)][0]
    return HOST if kind == "CPU" else f"{kind.lower()}:{index}"


def _address(tensor: Any) -> int | None:
    """Only DLPack tells where a tensor is. It copies nothing."""
    if tensor.dtype.name not in _EXPORTABLE or tensor.is_packed:
        return None
    capsule = sys.modules["tensorflow.python.pywrap_tfe"].TFE_ToDlpackCapsule(tensor)
    return ctypes.c_void_p.from_address(_capsule_pointer(capsule, b"dltensor")).value


def _tensor_blocks(tensor: Any) -> Iterator[Block]:
    dtype = tensor.dtype
    if dtype.name not in _UNSIZED and (device := _device(tensor.backing_device)):
        shape = tensor._shape_tuple()
        if size := math.prod(shape) * dtype.size:
            address = _address(tensor) if device == HOST or device.startswith("cuda") else None
            yield Block(device, size, shape, dtype.name, address, id(tensor))


def _variable_blocks(variable: object) -> Iterator[Block]:
    own = attributes(variable)
    handle, dtype = own["_handle"], own["_dtype"]
    if name_of(type(handle)) == "EagerTensor" and dtype.name not in _UNSIZED and (device := _device(handle.device)):
        if own["_shape"].is_fully_defined():
            shape = tuple(own["_shape"].as_list())
        else:
            shape = tuple(_run_operation("variable_shape", handle).numpy().tolist())
        size = math.prod(shape) * dtype.size
        # Reading a variable copies it once it has been used sparsely, which a full GPU can't afford.
        is_safe_to_read = device == HOST or size <= _LARGEST_GPU_READ
        locate = functools.partial(_variable_address, handle, dtype) if is_safe_to_read else None
        yield Block(device, size, shape, dtype.name, None, id(handle), locate=locate)


def _variable_address(handle: object, dtype: object) -> int | None:
    return _address(_run_operation("read_variable_op", handle, dtype))


def _run_operation(operation: str, handle: Any, *arguments: object) -> Any:
    with sys.modules["tensorflow.python.eager.context"].eager_mode(), _context().device(handle.device):
        return getattr(sys.modules["tensorflow.python.ops.gen_resource_variable_ops"], operation)(handle, *arguments)


def _captures(graph: object) -> list[tuple[str, object]]:
    """A traced function has thousands of operations, and holds tensors only by capturing them."""
    own = attributes(graph)
    return [(".captures", own.get("_function_captures", own.get("_captures")))]


_KINDS = {
    "framework.ops.EagerTensor": Kind("tensor", _tensor_blocks, no_parts),
    "ops.resource_variable_ops.BaseResourceVariable": Kind("variable", _variable_blocks, no_parts),
    "module.module.Module": Kind("model"),
    "framework.ops.Graph": Kind("container", parts=_captures),
    "framework.type_spec.TypeSpec": OPAQUE,
    "tensorflow.core.function.polymorphism.function_type.FunctionType": OPAQUE,
    "framework.ops.Operation": OPAQUE,
    "framework.ops.Tensor": OPAQUE,
    "framework.tensor.Tensor": OPAQUE,
    "eager.context.Context": OPAQUE,
}
