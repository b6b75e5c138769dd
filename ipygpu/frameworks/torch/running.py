"""What the frames of a traceback show PyTorch to have been doing when memory ran out."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from types import FrameType

from ipygpu.findings import Fix
from ipygpu.frameworks.base.memory import Gathering, RunningModel
from ipygpu.system.introspection import attributes, bases, full_name_of, is_a, name_of

_LAYER_CALLS = ("_wrapped_call_impl", "_call_impl", "__call__", "forward")


def model(frames: Sequence[FrameType]) -> RunningModel | None:
    selves = [frame.f_locals.get("self") if frame.f_code.co_name in _LAYER_CALLS else None for frame in frames]
    layers = [(depth, value) for depth, value in enumerate(selves) if _is_module(value)]
    if not layers:
        return None
    (depth, outermost), (_, innermost) = layers[0], layers[-1]
    title = name_of(type(innermost))
    path = _path(outermost, innermost)
    return RunningModel(depth, f"{path} ({title})" if path else title, attributes(outermost).get("training") is True)


def _is_module(value: object) -> bool:
    return any(full_name_of(base) == "torch.nn.modules.module.Module" for base in bases(type(value)))


def _path(outermost: object, layer: object) -> str:
    """`named_modules` would tell, but a subclass may override it."""
    queue, seen = deque([("", outermost)]), set()
    while queue:
        path, module = queue.popleft()
        if module is layer:
            return path.removeprefix(".")
        children = attributes(module).get("_modules")
        if isinstance(children, dict) and id(module) not in seen:
            seen.add(id(module))
            queue.extend((path + _step(str(name)), child) for name, child in dict.items(children))
    return ""


def _step(name: str) -> str:
    return f"[{name}]" if name.isdigit() else f".{name}"


def evaluation(frames: Sequence[FrameType]) -> Gathering | None:
    """The Trainer of Transformers joins each batch's logits to all the earlier ones, on the GPU."""
    for depth, frame in enumerate(frames):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("transformers.trainer", "evaluation_loop"):
            variables = dict(frame.f_locals)
            name = _variable_for(variables.get("self"), frames[:depth])
            return Gathering(depth, "all_preds", "The logits that the Trainer gathers", _gather_less(name, variables))
    return None


def _variable_for(trainer: object, callers: Sequence[FrameType]) -> str:
    cells = (frame.f_globals for frame in callers if frame.f_globals.get("__name__") == "__main__")
    names = (name for cell in cells for name, value in list(cell.items()) if value is trainer)
    return next((name for name in names if not name.startswith("_")), "trainer")


def _gather_less(trainer: str, variables: dict[str, object]) -> Fix:
    """Whole logits can fill the RAM as well, and the kernel would then die with the trained model in it."""
    in_ram = f"{trainer}.args.eval_accumulation_steps = 1"
    is_reduced = attributes(variables.get("self")).get("preprocess_logits_for_metrics") is not None
    if is_reduced or variables.get("description") == "Prediction":
        return Fix(
            "Move each batch's logits to RAM, which needs room for twice all of them. "
            "If it has too little, pass a part of the data at a time. Set this:",
            (in_ram,),
        )
    gathered = variables.get("all_preds")
    logits = "logits[0]" if is_a(attributes(gathered).get("tensors", gathered), tuple) else "logits"
    return Fix(
        f"If compute_metrics needs whole logits, and the RAM has room for twice all of them, set `{in_ram}`. "
        "Otherwise take the argmax out of compute_metrics, and keep only the predicted classes:",
        (f"{trainer}.preprocess_logits_for_metrics = lambda logits, labels: {logits}.argmax(-1)",),
    )
