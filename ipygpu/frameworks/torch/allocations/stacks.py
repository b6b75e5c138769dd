"""What the stack of an allocation says of it. A snapshot may come from another machine, so no file is opened here."""

from __future__ import annotations

import ntpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ipygpu.frameworks.base.allocations import Frame, Origin, Phase

_NATIVE_FILE = re.compile(r"(\?\?)?|.*\.(c|cc|cpp|cu|cuh|h|hpp|S|so[.\d]*)", re.DOTALL)
_IN_TORCH = re.compile(r"(?:^|/)torch/(?!.*/torch/)(.*)")
_NOT_THE_USERS = re.compile(
    r"/(site|dist)-packages/|/lib/python\d[\d.t]*/|/Lib/|/torchinductor_|^<(frozen|eval_with_key)|/ipygpu/\w+/"
)
_ATTENTION = re.compile(r"attn|attention|mha", re.IGNORECASE)
_LOADERS = frozenset({"from_pretrained", "set_module_tensor_to_device", "_materialize_copy"})
_MODULE_LOADERS = frozenset({"_apply", "__init__", "__deepcopy__", "load_state_dict"})
# An optimizer may run the forward and backward passes itself, as under Lightning.
_CLOSURES = frozenset({"closure", "training_step"})
_DEEPEST = 2000


class _Call(NamedTuple):
    frame: Frame
    torch_file: str | None
    """Its path inside PyTorch's package."""
    is_users: bool
    phase: Phase | None


class Stacks:
    """`source` gives a line of code, where that can be had."""

    def __init__(self, source: Callable[[str, int], str] = lambda file, line: "") -> None:
        self._source = source
        # A snapshot has one dictionary for each distinct frame, which its stacks share.
        self._calls: dict[int, _Call | None] = {}
        self._origins: dict[tuple[object, ...], Origin] = {}

    def origin(self, frames: Sequence[Mapping[str, Any]], layer: str | None = None) -> Origin:
        """`frames` has the innermost first."""
        key = (layer, *map(id, frames[:_DEEPEST]))
        origin = self._origins.get(key)
        if origin is None:
            calls = [call for frame in frames[:_DEEPEST] if (call := self._call(frame))]
            origin = self._origins[key] = self._read(calls, layer)
        return origin

    def _call(self, frame: Mapping[str, Any]) -> _Call | None:
        if id(frame) not in self._calls:
            self._calls[id(frame)] = _python_call(Frame(frame["filename"], frame["line"], frame["name"]))
        return self._calls[id(frame)]

    def _read(self, calls: Sequence[_Call], layer: str | None) -> Origin:
        if not calls:
            return Origin("backward")
        is_checkpointed = any(call.torch_file == "utils/checkpoint.py" for call in calls)
        # The backward pass has a thread of its own, on which PyTorch's code is the first to be called.
        outermost: Phase = "backward" if calls[-1].torch_file else "other"
        phase = next((call.phase for call in calls if call.phase), outermost)
        if outermost == "backward" and not is_checkpointed:
            phase = "backward"  # a compiled backward pass is a function called `forward`
        outside_torch = [call for call in calls if call.torch_file is None]
        shown = next((call for call in calls if call.is_users), (outside_torch or calls)[0])
        if phase != "layer":
            return Origin(phase, shown.frame)
        if not layer and (forward := next((call.frame for call in calls if call.frame.function == "forward"), None)):
            layer = f"forward in {ntpath.basename(forward.file)}"  # which splits at either kind of slash
        return Origin(phase, shown.frame, layer, is_checkpointed, self._is_attention(calls, layer))

    def _is_attention(self, calls: Sequence[_Call], layer: str | None) -> bool:
        innermost = calls[0].frame
        is_softmax = innermost.function == "softmax" or "softmax(" in self._source(innermost.file, innermost.line)
        names = [layer or "", *(call.frame.function for call in calls[:3])]
        return is_softmax and any(map(_ATTENTION.search, names))


def _python_call(frame: Frame) -> _Call | None:
    if frame.line <= 0 or _NATIVE_FILE.fullmatch(frame.file):
        return None
    path = frame.file.replace("\\", "/")
    is_users = not _NOT_THE_USERS.search(path)
    torch_file = match[1] if (match := _IN_TORCH.search(path)) else None
    if is_users and not (torch_file or "").startswith(("nn/", "autograd/", "optim/", "utils/", "_")):
        torch_file = None  # a folder of the user's that is called torch, and not a build from source
    return _Call(frame, torch_file, is_users and not torch_file, _phase(torch_file or "", frame.function))


def _phase(torch_file: str, function: str) -> Phase | None:
    """The phase that this call starts, if it starts one."""
    if function in _LOADERS or (torch_file.startswith("nn/") and function in _MODULE_LOADERS):
        return "loading"
    if function == "forward" or (torch_file == "nn/modules/module.py" and function == "_call_impl"):
        return "layer"
    if torch_file in ("autograd/__init__.py", "autograd/graph.py"):
        return "backward"
    if torch_file.startswith("optim/"):
        return "optimizer"
    return "other" if function in _CLOSURES else None
