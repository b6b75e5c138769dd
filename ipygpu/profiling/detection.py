"""Which framework some code uses, and noticing when it imports one."""

from __future__ import annotations

import ast
import dis
import importlib.util
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ipygpu.display import words
from ipygpu.doctor import FRAMEWORK_NAMES
from ipygpu.errors import IpygpuError

_PACKAGES = {
    "tensorflow": ("tensorflow", "tf_keras"),
    "torch": ("torch", "torchvision", "torchaudio", "lightning", "pytorch_lightning", "fastai", "timm"),
    "jax": ("jax", "jaxlib", "flax", "optax", "equinox", "haiku"),
}
_FRAMEWORK_OF = {package: framework for framework, packages in _PACKAGES.items() for package in packages}
_MOST_VALUES = 200
_WATCHED = (*FRAMEWORK_NAMES, "keras", "tf_keras")
_SET_UP_CALL = re.compile(
    r"(os\.)?(environ\.\w+|putenv)|(tf|tensorflow|jax)\.config\.[\w.]+|sys\.path\.\w+|warnings\.\w+|print|len|str"
    r"|get_ipython(\(\)\.run_line_magic)?"
)


def framework_of(package: str) -> str | None:
    """Keras stands for its backend."""
    if package == "keras" and "keras" in sys.modules:
        return _FRAMEWORK_OF.get(sys.modules["keras"].backend.backend())
    return _FRAMEWORK_OF.get(package)


def choose(codes: Sequence[CodeType], namespace: Mapping[str, object]) -> str | None:
    """The framework that the code's names lead to most, or None to wait for one to be imported."""
    votes: Counter[str] = Counter()
    for packages in _packages(codes, namespace, set()):
        if "keras" in packages and "keras" not in sys.modules:
            return None  # its backend is chosen as it is imported
        framework = next(filter(None, map(framework_of, sorted(packages, key=lambda it: it != "keras"))), None)
        if framework:
            votes[framework] += 10 if "keras" in packages else 1  # a model outweighs the library that feeds it
    if votes:
        return votes.most_common(1)[0][0]
    # TensorFlow imports JAX by itself, so what the user imported says more than what is loaded.
    modules = [vars(it).get("__name__") for it in list(namespace.values()) if issubclass(type(it), ModuleType)]
    candidates = {framework_of(str(name).partition(".")[0]) for name in modules} - {None}
    candidates = candidates or {name for name in FRAMEWORK_NAMES if name in sys.modules}
    if len(candidates) > 1:
        names = words.listing(sorted(map(str, candidates)))
        raise IpygpuError(f"It is not clear which of {names} this code uses, so it was not run. Name the framework.")
    return next(iter(candidates), None)


def _packages(codes: Sequence[CodeType], namespace: Mapping[str, object], seen: set[object]) -> Iterator[set[str]]:
    """For each name, the packages that its value comes from. No code of the value's own is run."""
    for code in codes:
        imports = {it.argval for it in dis.get_instructions(code) if it.opname == "IMPORT_NAME"}
        yield from _packages([it for it in code.co_consts if isinstance(it, CodeType)], namespace, seen)
        for name in (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars):
            if name not in namespace:
                if name in imports:
                    yield {name.partition(".")[0]}
                continue
            value = namespace[name]
            kind = type(value)
            if id(value) in seen:
                continue
            seen.add(id(value))
            if kind is FunctionType:
                function: Any = value
                yield {str(function.__module__).partition(".")[0]}
                if len(seen) < _MOST_VALUES and "-packages" not in function.__code__.co_filename:
                    yield from _packages([function.__code__], function.__globals__, seen)
            elif issubclass(kind, ModuleType):
                yield {str(vars(value).get("__name__")).partition(".")[0]}
            else:
                classes = (value if issubclass(kind, type) else kind).__mro__  # type: ignore[attr-defined]
                yield {str(it.__module__).partition(".")[0] for it in classes}


def is_set_up(node: ast.AST) -> bool:
    """Whether a statement only imports and configures. Starting a profiler first would fix some settings."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return True
    if isinstance(node, ast.Call):
        function = ast.unparse(node.func)
        magic = ast.unparse(node.args[0]) if function.endswith("run_line_magic") else None
        if magic not in (None, "'env'", "'load_ext'") or not _SET_UP_CALL.fullmatch(function):
            return False
    if isinstance(node, ast.For | ast.ListComp | ast.SetComp | ast.DictComp) and ".config." not in ast.unparse(node):
        return False  # iterating is work, where it is over a loader
    is_work = isinstance(node, ast.BinOp | ast.AugAssign | ast.While)
    return not is_work and all(map(is_set_up, ast.iter_child_nodes(node)))


def after_first_call(
    owner: object, name: str, counts: Callable[[], bool], then: Callable[[], None]
) -> Callable[[], None]:
    """Run `then` once, after the first call of that function that `counts`. Returns the undo."""
    original = getattr(owner, name, None)
    if original is None:
        then()
        return lambda: None

    def undo() -> None:
        setattr(owner, name, original)

    def once(*arguments: object, **keywords: object) -> object:
        is_first = counts() and getattr(owner, name) is once
        if is_first:
            undo()
        result = original(*arguments, **keywords)
        if is_first:
            then()
        return result

    setattr(owner, name, once)
    return undo


class ImportWatch:
    """Calls back when the import of a framework or of Keras ends, but not for one that another imports."""

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import
        self._depth = 0
        self._is_finding = False
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _WATCHED or self._is_finding or name in sys.modules:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "path"):  # a loader of this module's own, so that no other is affected
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                self._depth += 1
                try:
                    execute(module)
                finally:
                    self._depth -= 1
                if not self._depth and self in sys.meta_path:
                    self._on_import(name)

            loader.exec_module = exec_module
        return spec
