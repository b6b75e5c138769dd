"""The names of kernels and operations, made short enough to read."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from ipygpu.display import words

_LENGTH = 72
_DIFFERENCE_LENGTH = 28
_MOST_READ = 4000
"""Characters. What a kernel does comes well before this, and it bounds the work for any name."""
_LAUNCH = "launch of "
_UNNAMED = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
_TOKEN = re.compile(r"\w+(?:::)?|[<>(){}\[\]]")
_WORD = re.compile(r"[^\W_]+(?:_\d+(?![^\W_]))?")
_MANGLED_PART = re.compile(r"[ST][0-9A-Z]{0,2}_|L[a-z]n?\d+E|(\d{1,3})")
_NUMBER_TYPE = re.compile(r"(?i)(?:__nv_|__)?(?:b?float\d*(?:_\w+)?|fp8\w*|half|double|complex|bool)")
_LAMBDA_TYPE = re.compile(r"lambda\((?:c10::)?(\w+)")
_INTEGER_TYPE = re.compile(r"int|long|short|u?int\d+_t")
_BOILERPLATE = re.compile(
    r"""(?x) \d\w* | T\d+ | void | const | unsigned | signed | char | true | false | operator | decltype | type
    | [Aa]rray | tuple | Tensor | OpaqueType | NullType | \w*[Tt]raits | \w*Policy\d* | \w*Params
    # PyTorch's wrappers around a functor
    | gpu_\w*kernel\w* | [AB]?(?:Unary|Binary)Functor | ReduceOp | func_wrapper_t | TensorListMetadata
    | \w*OffsetCalculator | (?:Load|Store)With(?:out)?Cast
    # and Eigen's
    | Tensor(?:Evaluator|AssignOp|Map|Cwise\w+) | MakePointer | GpuDevice | scalar_(?:left|right) | DSizes | IndexList
    """
)
_MERE_WRAPPER = re.compile(r"Kernel\d?|device_kernel")


def short_name(name: str) -> str:
    """Kernels' names run to thousands of characters, mostly of template arguments. Other short names stay."""
    name = name[:_MOST_READ]
    launch = _LAUNCH if name.startswith(_LAUNCH) else ""
    name = name.removeprefix(launch)
    scope, _, kind = name.rpartition(":")
    if kind and scope.rpartition("/")[2] == kind:  # XPlane's "name:type", where they are the same
        name = scope
    return launch + _fitted(_from_signature(name) or _from_mangled(name) or name, _LENGTH - len(launch))


def short_names(names: Iterable[str]) -> dict[str, str]:
    """For names that are shown together: no two get the same label."""
    labels = {name: short_name(name) for name in names}
    alike = defaultdict(list)
    for name, label in labels.items():
        alike[label].append(name)
    for label, group in alike.items():
        if len(group) > 1:
            for name, difference in zip(group, _differences(group), strict=True):
                labels[name] = _with_ending(label, f" [{difference}]") if difference else label
    return _numbered(labels)


def _from_signature(name: str) -> str | None:
    """A C++ function, with those of its template arguments that say what it does, and then to which types."""
    # A framework's own "jit(step)" or "aten::mm" is no signature.
    has_parameters = name.endswith(")") and any(sign in name for sign in ("::", ">(", "*", "(nccl"))
    if not (name.startswith("void ") or (has_parameters and re.match(r"[\w:]+[<(]", _UNNAMED.sub("", name)))):
        return None
    function, arguments = _parse(_UNNAMED.sub("", name))
    arguments = [word for word in dict.fromkeys(arguments) if not _BOILERPLATE.fullmatch(word)]
    numbers = [word for word in arguments if _NUMBER_TYPE.fullmatch(word)]
    numbers = numbers or [word for word in _LAMBDA_TYPE.findall(name)[:1] if _NUMBER_TYPE.fullmatch(word)]
    integers = [word for word in arguments if _INTEGER_TYPE.fullmatch(word)]
    types = {*numbers, *integers}
    functors = [word for word in arguments if word not in types]
    if functors and _MERE_WRAPPER.fullmatch(function):
        function = functors.pop(0)
    # Beside other types, an integer is only an index.
    told = ", ".join(functors[:2] + (numbers[:2] or integers[:1]))
    return f"{function}<{told}>" if told else function


def _parse(signature: str) -> tuple[str, list[str]]:
    """The function's name and the words in its template arguments, without namespaces, parameters and lambdas."""
    function = ""
    arguments: list[str] = []
    angles = brackets = 0
    for token in _TOKEN.findall(signature):
        if token in "({[":
            if not (angles or brackets):
                break
            brackets += 1
        elif token in ")}]":
            brackets = max(0, brackets - 1)
        elif brackets or token.endswith("::"):
            continue
        elif token in "<>":
            angles = max(0, angles + (1 if token == "<" else -1))
        elif angles:
            arguments.append(token)
        else:  # what came before was the type that it returns
            function, arguments = token, []
    return function, arguments


def _from_mangled(name: str) -> str | None:
    """Profilers leave the longest names mangled. Each identifier in one comes after its length."""
    if not name.startswith("_Z"):
        return None
    found, position = [], 0
    while part := _MANGLED_PART.search(name, position):
        position = part.end() + int(part[1] or 0)
        found.append(name[part.end() : position])
    return " ".join(word for word in dict.fromkeys(found) if word and word.lower() != "kernel")


def _fitted(label: str, length: int) -> str:
    if len(label) > length and "/" in label:  # a path through a model ends with the operation
        end = label[1 - length :]
        return "…" + end[max(0, end.find("/", 0, length // 2)) :]
    return words.shortened(label, length)


def _with_ending(label: str, ending: str) -> str:
    return _fitted(label, _LENGTH - len(ending)) + ending


def _differences(names: list[str]) -> list[str]:
    """For each name, its words at the first few places that tell some of the names apart."""
    split = [_WORD.findall(_UNNAMED.sub("", name[:_MOST_READ])) for name in names]
    told: list[tuple[str, ...]] = [()] * len(names)
    kinds = 1
    for column in zip(*([*found, ""] for found in split), strict=False):
        longer = [(*before, word) for before, word in zip(told, column, strict=True)]
        if len(set(longer)) > kinds:
            told, kinds = longer, len(set(longer))
            if kinds == len(names) or len(told[0]) == 3:
                break
    return [words.shortened(", ".join(filter(None, found)), _DIFFERENCE_LENGTH) for found in told]


def _numbered(labels: dict[str, str]) -> dict[str, str]:
    """The last resort. No number is tried twice, so names that imitate these labels cost no more than others."""
    uses = Counter(labels.values())
    numbers = itertools.count(1)
    for name, label in labels.items():
        if uses[label] > 1:
            candidates = (_with_ending(label, f" #{number}") for number in numbers)
            labels[name] = next(candidate for candidate in candidates if candidate not in uses)
    return labels
