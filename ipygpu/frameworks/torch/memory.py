"""PyTorch: tensors with their gradients and autograd graphs, and the caching allocator."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ipygpu.frameworks.base.memory import HOST, Block, Failure, Kind, Pool, Setting
from ipygpu.frameworks.base.settings import setting, value_in_force
from ipygpu.system.introspection import attributes, bases, is_empty, members, module_of, peek

TITLE = "PyTorch"
RETURNS_MEMORY = True

# Every release reads the first, and reads it first. 2.9 ignores `expandable_segments` in the second.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_BY_ROW, _BY_COLUMN = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_SPARSE = {
    "torch.sparse_coo": ("_indices", "_values"),
    **dict.fromkeys(("torch.sparse_csr", "torch.sparse_bsr"), _BY_ROW),
    **dict.fromkeys(("torch.sparse_csc", "torch.sparse_bsc"), _BY_COLUMN),
}
_REGISTRIES = ("_parameters", "_buffers", "_modules")


def kind_of(cls: type, name: str) -> Kind | None:
    # Each kind of autograd node is a class of its own, made in C, with no base in common.
    is_node = name == "torch._C._FunctionBase" or (name.startswith("builtins.") and "next_functions" in members(cls))
    return _NODE if is_node else _KINDS.get(name)


@functools.cache
def _native() -> Any:
    """The C class of tensors. Its descriptors are out of a subclass's reach."""
    torch: Any = sys.modules["torch"]
    return next(base for base in bases(torch.Tensor) if module_of(base) == "torch._C")


def _undisturbed() -> Any:
    """Keeps `__torch_function__`, of a subclass or of a mode, from being called."""
    return sys.modules["torch"]._C.DisableTorchFunction()


def _blocks(tensor: object) -> list[Block]:
    native = _native()
    with _undisturbed():
        place = native.device.__get__(tensor)
        if place.type == "meta":
            return []
        device = HOST if place.type == "cpu" else str(place)
        dtype = str(native.dtype.__get__(tensor)).removeprefix("torch.")
        shape: tuple[int, ...] = ()
        with suppress(RuntimeError):  # a nested tensor has none
            shape = tuple(native.size(tensor))
        if pieces := _SPARSE.get(str(native.layout.__get__(tensor))):
            plain = native.detach(tensor)  # or `values` would add to the graph
            storages = [_storage(getattr(native, piece)(plain)) for piece in pieces]
            return [Block(device, size, shape, f"sparse {dtype}", address, address) for address, size in storages]
        address, size = _storage(tensor)
        is_view = native.numel(tensor) * native.element_size(tensor) < size
        # A wrapper, such as a DTensor, has a size and no memory. The tensors inside it are found as its parts.
        return [Block(device, size, shape, dtype, address, address, is_view)] if address else []


def _storage(tensor: object) -> tuple[int, int]:
    native = _native()
    if hasattr(native, "untyped_storage"):
        storage = native.untyped_storage(tensor)
        return (storage.data_ptr(), storage.nbytes()) if storage.device.type != "meta" else (0, 0)
    storage = sys.modules["torch"].Tensor.storage(tensor)  # before 2.0
    return storage.data_ptr(), storage.size() * storage.element_size()


def _tensor_parts(tensor: object) -> list[tuple[str, object]]:
    native = _native()
    own = attributes(tensor)
    parts: list[tuple[str, object]] = [("", own)] if own else []
    with _undisturbed():
        if not native.is_leaf.__get__(tensor):
            parts.append((".grad_fn", native.grad_fn.__get__(tensor)))
            if not native.retains_grad.__get__(tensor):  # asking would warn
                return parts
        return [*parts, (".grad", native.grad.__get__(tensor))]


def _module_parts(module: object) -> Iterator[tuple[str, object]]:
    """Labelled as the user would write them: `.fc.weight`, and `[0]` in a Sequential."""
    own = attributes(module)
    for registry in _REGISTRIES:
        entries = own.get(registry)
        entries = attributes(entries).get("_python_modules", entries)  # TorchScript wraps its children
        if issubclass(type(entries), dict):
            for name, value in dict.items(entries):  # type: ignore[arg-type]
                yield f"[{name}]" if name.isdigit() else f".{name}", value
    for name, value in list(own.items()):
        if not (is_empty(value) or name in _REGISTRIES):
            yield f".{name}", value


def _script_parts(module: object) -> Iterator[tuple[str, object]]:
    """A TorchScript module keeps its tensors in C++."""
    native = sys.modules["torch._C"]
    for registry in (native.ParameterDict, native.BufferDict):
        yield from ((f".{name}", value) for name, value in registry(attributes(module)["_c"]).items())
    yield from _module_parts(module)


@functools.cache
def _node_fields(cls: type) -> dict[str, Any]:
    # `_saved_*` would run the user's unpack hooks, and recompute what was checkpointed.
    native = [base for base in bases(cls) if module_of(base) in ("builtins", "torch._C")]
    fields = {name: field for base in native for name, field in members(base).items()}
    return {name: it for name, it in fields.items() if name.startswith(("_raw_saved_", "next_functions", "variable"))}


def _node_parts(node: object) -> Iterator[tuple[str, object]]:
    yield from (("", value) for value in attributes(node).values())
    for name, field in _node_fields(type(node)).items():  # type: ignore[arg-type]
        with suppress(RuntimeError, AttributeError):  # freed by `backward`, or a release that does not show it
            value = field.__get__(node)
            if name == "next_functions":
                yield from (("", following) for following, _ in value)
            elif name == "variable":
                yield "", value
            else:
                yield from (("", saved.data) for saved in (value if type(value) is tuple else (value,)))


_TENSOR = Kind("tensor", _blocks, _tensor_parts)
_NODE = Kind("graph", parts=_node_parts)
_KINDS = {
    "torch.Tensor": _TENSOR,
    "torch.nn.parameter.Parameter": replace(_TENSOR, role="parameter"),
    "torch.nn.modules.module.Module": Kind("model", parts=_module_parts),
    "torch.jit._script.RecursiveScriptModule": Kind("model", parts=_script_parts),
    "torch.optim.optimizer.Optimizer": Kind("optimizer"),
}


def pools() -> list[Pool]:
    if not peek("torch.cuda", "_initialized"):
        return []
    cuda = sys.modules["torch.cuda"]
    found = []
    for index in range(cuda.device_count()):
        stats = cuda.memory_stats_as_nested_dict(index)  # unlike `mem_get_info`, this makes no context
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        if reserved["peak"] or reserved["allocated"]:  # it has been used, even if the peaks were reset
            found.append(Pool("torch", f"cuda:{index}", allocated["current"], allocated["peak"], reserved["current"]))
    return found


def empty_cache() -> None:
    cuda = sys.modules.get("torch.cuda")
    # It makes a context on the current device, which is the first GPU even if all the work is on another.
    if cuda and (used := pools()):
        with cuda.device(used[0].device):
            cuda.empty_cache()


def preallocation() -> Setting | None:
    return None


def defragmentation(failure: Failure) -> Setting | None:
    # Expandable segments came with the newer message, in 2.1, and not to Windows.
    option = "max_split_size_mb:128" if failure.is_old_format or os.name == "nt" else "expandable_segments:True"
    in_force = next(filter(None, (value_in_force("torch", variable) for variable in _VARIABLES)), "")
    options = [it for it in in_force.replace(" ", "").split(",") if it]
    key = option.partition(":")[0]
    if "backend:cudaMallocAsync" in options or any(it.startswith(key) and "False" not in it for it in options):
        return None
    value = ",".join([*(it for it in options if not it.startswith(key)), option])
    return replace(setting("torch", _VARIABLES[0], value), is_late=True)  # it has failed, so it has started


def higher_limit() -> Setting | str:
    return "Raise the fraction that is given to torch.cuda.set_per_process_memory_fraction."
