"""PyTorch: tensors with their gradients and autograd graphs, and the caching allocator."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from types import FrameType
from typing import Any

from ipygpu.frameworks.base.memory import (
    HOST,
    Block,
    Failure,
    Gathering,
    Idioms,
    Kind,
    Memory,
    Pool,
    RunningModel,
    Setting,
)
from ipygpu.frameworks.base.settings import advised_setting, value_in_force
from ipygpu.frameworks.torch import running
from ipygpu.frameworks.torch.out_of_memory import OldFormatFailure
from ipygpu.system.introspection import attributes, bases, is_empty, members, module_of, peek

# Every release reads the first, and reads it first. 2.9 ignores `expandable_segments` in the second.
_OPTION_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_BY_ROW, _BY_COLUMN = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    **dict.fromkeys(("torch.sparse_csr", "torch.sparse_bsr"), _BY_ROW),
    **dict.fromkeys(("torch.sparse_csc", "torch.sparse_bsc"), _BY_COLUMN),
}
_NODE_FIELDS = ("_raw_saved_", "next_functions", "variable")
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class TorchMemory(Memory):
    returns_memory = True
    limit_counts_reserve = True
    idioms = Idioms("{}.item()", "{}.detach()", "{}.detach().cpu()", "with torch.no_grad():", ("backward", "grad"))

    def kind_of(self, cls: type, name: str) -> Kind | None:
        # Each kind of autograd node is a class of its own, made in C, with no base in common.
        is_node = name == "torch._C._FunctionBase" or (
            name.startswith("builtins.") and "next_functions" in members(cls)
        )
        return _NODE if is_node else _KINDS.get(name)

    def pools(self) -> list[Pool]:
        if not peek("torch.cuda", "_initialized"):
            return []
        cuda = sys.modules["torch.cuda"]
        found = []
        for index in range(cuda.device_count()):
            stats = cuda.memory_stats_as_nested_dict(index)  # unlike `mem_get_info`, this makes no context
            allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
            if reserved["peak"] or reserved["allocated"]:  # it has been used, even if the peaks were reset
                pool = Pool("torch", f"cuda:{index}", allocated["current"], allocated["peak"], reserved["current"])
                private = stats.get("reserved_bytes_by_private_pools", {}).values()  # only in new releases
                stranded = stats["inactive_split_bytes"]["all"]["current"]
                found.append(replace(pool, stranded=stranded, private=sum(one["all"]["current"] for one in private)))
        return found

    def empty_cache(self) -> None:
        cuda = sys.modules.get("torch.cuda")
        # It makes a context on the current device, which is the first GPU even if all the work is on another.
        if cuda and (used := self.pools()):
            with cuda.device(used[0].device):
                cuda.empty_cache()

    def defragmentation(self, failure: Failure) -> Setting | None:
        has_expandable_segments = not isinstance(failure, OldFormatFailure) and os.name != "nt"
        key, value = ("expandable_segments", "True") if has_expandable_segments else ("max_split_size_mb", "128")
        options = _allocator_options()
        is_on = any(option.startswith(key) and "False" not in option for option in options)
        if is_on or "backend:cudaMallocAsync" in options:
            return None
        kept = [option for option in options if not option.startswith(key)]
        return advised_setting("torch", _OPTION_VARIABLES[0], ",".join([*kept, f"{key}:{value}"]))

    def live_defragmentation(self, failure: Failure) -> str | None:
        setting = self.defragmentation(failure)
        if not (setting and self.pools()):  # the error may be another process's
            return None
        # The first is deprecated where the second exists. Each replaces all of the options.
        if peek("torch._C", "_accelerator_setAllocatorSettings") is None:
            return f"import torch; torch.cuda.memory._set_allocator_settings({setting.value!r})"
        return f"import torch; torch._C._accelerator_setAllocatorSettings({setting.value!r})"

    def stranded_by(self, device: str, addresses: Container[int]) -> int:
        if not any(pool.device == device for pool in self.pools()):
            return 0
        stranded = 0
        with suppress(RuntimeError):  # the asynchronous allocator has no segments
            for segment in sys.modules["torch.cuda"].memory_snapshot():
                if f"cuda:{segment['device']}" == device and not segment.get("is_expandable"):
                    starts = accumulate((block["size"] for block in segment["blocks"]), initial=segment["address"])
                    if any(start in addresses for start in list(starts)[:-1]):
                        stranded += segment["total_size"] - segment["active_size"]
        return stranded

    def running_model(self, frames: Sequence[FrameType]) -> RunningModel | None:
        return running.model(frames)

    def gathering(self, frames: Sequence[FrameType]) -> Gathering | None:
        return running.evaluation(frames)

    def higher_limit(self) -> str:
        return "Raise the fraction that is given to torch.cuda.set_per_process_memory_fraction."


def _allocator_options() -> list[str]:
    """Only newer releases tell what was set while running."""
    read: Any = peek("torch._C", "_accelerator_getAllocatorSettings") if peek("torch.cuda", "_initialized") else None
    values = [read()] if read else [value_in_force("torch", variable) for variable in _OPTION_VARIABLES]
    return [option for option in next(filter(None, values), "").replace(" ", "").split(",") if option]


@functools.cache
def tensor_base() -> Any:
    """The C class of tensors. Its descriptors are out of a subclass's reach."""
    torch: Any = sys.modules["torch"]
    return next(base for base in bases(torch.Tensor) if module_of(base) == "torch._C")


def _without_overrides() -> Any:
    """Keeps `__torch_function__`, of a subclass or of a mode, from being called."""
    return sys.modules["torch"]._C.DisableTorchFunction()


def _blocks(tensor: object) -> list[Block]:
    native = tensor_base()
    with _without_overrides():
        place = native.device.__get__(tensor)
        if place.type == "meta":
            return []
        device = HOST if place.type == "cpu" else str(place)
        dtype = str(native.dtype.__get__(tensor)).removeprefix("torch.")
        shape: tuple[int, ...] = ()
        with suppress(RuntimeError):  # a nested tensor has none
            shape = tuple(native.size(tensor))
        if pieces := SPARSE_PARTS.get(str(native.layout.__get__(tensor))):
            plain = native.detach(tensor)  # or `values` would add to the graph
            storages = [_storage(getattr(native, piece)(plain)) for piece in pieces]
            return [Block(device, size, shape, f"sparse {dtype}", address, address) for address, size in storages]
        address, size = _storage(tensor)
        is_view = native.numel(tensor) * native.element_size(tensor) < size
        # A wrapper, such as a DTensor, has a size and no memory. The tensors inside it are found as its parts.
        return [Block(device, size, shape, dtype, address, address, is_view)] if address else []


def _storage(tensor: object) -> tuple[int, int]:
    native = tensor_base()
    if hasattr(native, "untyped_storage"):
        storage = native.untyped_storage(tensor)
        return (storage.data_ptr(), storage.nbytes()) if storage.device.type != "meta" else (0, 0)
    storage = sys.modules["torch"].Tensor.storage(tensor)  # before 2.0
    return storage.data_ptr(), storage.size() * storage.element_size()


def _tensor_parts(tensor: object) -> list[tuple[str, object]]:
    native = tensor_base()
    own = attributes(tensor)
    parts: list[tuple[str, object]] = [("", own)] if own else []
    with _without_overrides():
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
    return {name: field for name, field in fields.items() if name.startswith(_NODE_FIELDS)}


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
