"""How to bring one side of a mismatch to another device or dtype."""

from __future__ import annotations

from ipygpu.findings import Fix
from ipygpu.frameworks.torch import objects
from ipygpu.frameworks.torch.notes.naming import Kind, Name
from ipygpu.frameworks.torch.notes.sides import Side
from ipygpu.system import contents
from ipygpu.system.introspection import is_a, name_of


def convert(side: Side, verb: str, method: str) -> Fix:
    """`verb` is "Move" or "Convert", and `method` is the call that does it, such as `to('cuda:0')`."""
    name = side.name
    if name is None:
        return Fix(f"{verb} {'its model' if side.is_weight else 'that tensor'} with `.{method}`.")
    if name.kind is Kind.UNREGISTERED:
        return _register(name)
    if name.kind is Kind.VALUE and objects.read(side.tensor, "requires_grad") and objects.read(side.tensor, "is_leaf"):
        # A copy would get no gradient, and the optimizer would go on updating the original.
        argument = "device" if method.startswith("to(") else "dtype"
        return Fix(f"`{name.code}` is trained, so set its `{argument}=` where you create it, and not on a copy.")
    owner, where = name.owner, f"in `{name.function}`, " if name.function else ""
    if name.kind is Kind.MODEL:
        return Fix(f"{verb} `{name.code}` {where}before it is called:", (f"{name.code}.{method}",))
    if name.kind is Kind.WEIGHT and owner:
        return Fix(f"{verb} its layer {where}before it is called:", (f"{owner.name}.{method}",))
    if name.kind is Kind.EXPRESSION or (owner and is_a(owner.value, tuple)):
        return in_place_of(name, method)
    if owner and type(owner.value) is dict and verb == "Move" and _holds_only_tensors(owner.value):
        moved = f"{owner.name} = {{key: value.{method} for key, value in {owner.name}.items()}}"
        return Fix(f"Move all of `{owner.name}` {where}before the failing line:", (moved,))
    return Fix(f"{verb} `{name.code}` {where}before the failing line:", (f"{name.code} = {name.code}.{method}",))


def in_place_of(name: Name, method: str) -> Fix:
    if not name.is_written:
        return Fix(f"Use `{name.code}.{method}` in its place.")
    return Fix(f"On the failing line, replace `{name.code}` with:", (f"{name.code}.{method}",))


def _holds_only_tensors(value: object) -> bool:
    return all(objects.is_tensor(part.value) for part in contents.items(value))


def _register(name: Name) -> Fix:
    model, held = name.path[-2:]
    attribute = held.name.rpartition(".")[2]
    parts = [part.value for part in contents.items(held.value)]
    if objects.is_tensor(held.value):
        what, how = "a plain tensor", f"set it with `self.register_buffer({attribute!r}, ...)`"
    elif parts and (all(map(objects.is_model, parts)) or all(map(objects.is_parameter, parts))):
        container = "Module" if objects.is_model(parts[0]) else "Parameter"
        container += "Dict" if is_a(held.value, dict) else "List"
        what, how = f"a plain {name_of(type(held.value))}", f"wrap it in `nn.{container}(...)`"
    else:
        what, how = "not a layer, a parameter or a buffer", "register the layers and tensors that it holds"
    owner = name_of(type(model.value))
    return Fix(f"`{held.name}` is {what}, so `{model.name}.to()` leaves it behind. In `{owner}.__init__`, {how}.")
