"""Reads PyTorch's tensors and models past whatever a subclass has overridden."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ipygpu.system import contents
from ipygpu.system.contents import Part
from ipygpu.system.introspection import attributes, bases, is_a, module_of, peek

_REGISTRIES = ("_parameters", "_buffers", "_modules")
# The marks that Accelerate, Diffusers and DeepSpeed leave on a model whose weights they move as it runs.
_OFFLOADING_MARKS = ("_hf_hook", "hf_device_map", "_diffusers_hook", "ds_grads_remaining")


def _is(value: object, module: str, name: str) -> bool:
    cls = peek(module, name)
    return isinstance(cls, type) and any(base is cls for base in bases(type(value)))


def is_tensor(value: object) -> bool:
    return _is(value, "torch", "Tensor")


def is_parameter(value: object) -> bool:
    return _is(value, "torch.nn", "Parameter")


def is_model(value: object) -> bool:
    return _is(value, "torch.nn", "Module")


def is_optimizer(value: object) -> bool:
    return _is(value, "torch.optim", "Optimizer")


def is_of_torch(value: object) -> bool:
    """Whether its class is PyTorch's own, and so behaves as documented."""
    return module_of(type(value)).partition(".")[0] == "torch"


def read(tensor: object, attribute: str) -> Any:
    """Through the C class, and with `__torch_function__` off, so that neither a subclass nor a mode is asked."""
    native = next(base for base in bases(type(tensor)) if module_of(base) == "torch._C")
    without_overrides: Any = peek("torch._C", "DisableTorchFunction")
    with without_overrides():
        return vars(native)[attribute].__get__(tensor)


def device_of(tensor: object) -> str:
    return str(read(tensor, "device"))


def dtype_of(tensor: object) -> str:
    return str(read(tensor, "dtype")).removeprefix("torch.")


def registered(model: object) -> Iterator[Part]:
    """The parameters, buffers and layers that `model.to()` moves."""
    is_indexed = any(_is(model, "torch.nn", name) for name in ("Sequential", "ModuleList", "ParameterList"))
    for registry in _REGISTRIES:
        entries: Any = attributes(model).get(registry)
        for position, (name, value) in enumerate(list(dict.items(entries)) if is_a(entries, dict) else ()):
            if type(name) is not str:
                continue
            if name.isidentifier():
                yield Part(f".{name}", value)
            else:
                yield Part(f"[{position}]" if is_indexed else f".{registry}[{name!r}]", value)


def parts(value: object) -> Iterator[Part]:
    """The attributes and items of any object."""
    if is_model(value):
        cls = type(value)
        yield from (part for part in registered(value) if contents.class_member(cls, part.label[1:]) is None)
        yield from (part for part in contents.fields(value) if part.label[1:] not in _REGISTRIES)
    else:
        yield from contents.fields(value)
        yield from contents.items(value)


def layers(model: object) -> list[object]:
    """The model, and every layer in it."""
    found, seen = [model], {id(model)}
    for layer in found:
        for part in registered(layer):
            if is_model(part.value) and id(part.value) not in seen:
                seen.add(id(part.value))
                found.append(part.value)
    return found


def weights(model: object) -> list[object]:
    """Its parameters and buffers."""
    return [part.value for layer in layers(model) for part in registered(layer) if is_tensor(part.value)]


def models_on_cpu(variables: Mapping[str, object]) -> tuple[str, ...]:
    """A model with two names is listed once, and a layer of another model is not listed."""
    models = {name: value for name, value in variables.items() if is_model(value)}
    seen = {id(layer) for model in models.values() for layer in layers(model)[1:]}
    found = []
    for name, model in models.items():
        if id(model) not in seen and _is_left_on_cpu(model):
            found.append(name)
        seen.add(id(model))
    return tuple(found)


def _is_left_on_cpu(model: object) -> bool:
    tensors = weights(model)
    is_on_cpu = any(map(is_parameter, tensors)) and all(device_of(tensor) == "cpu" for tensor in tensors)
    return is_on_cpu and not any(map(_is_offloaded, layers(model)))


def _is_offloaded(layer: object) -> bool:
    is_sharded = any(module_of(base).startswith("torch.distributed.fsdp") for base in bases(type(layer)))
    return is_sharded or any(mark in attributes(layer) for mark in _OFFLOADING_MARKS)
