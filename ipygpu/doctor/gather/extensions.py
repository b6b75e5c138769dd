"""Judges any package's compiled code by asking the loader about its files. It knows nothing of the package.

A package may hold several builds of one module and choose among them, may have parts that it loads only on request,
and may preload what it depends on. None of those is a fault, so each is allowed for here.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.facts import Build, Lookup
from ipygpu.nvidia.libraries import cuda_of, is_driver, stem_of
from ipygpu.system import elf
from ipygpu.system.files import in_real_folder, list_folder
from ipygpu.system.linkage import DamagedError
from ipygpu.system.loader import Answer, Loader

_CUDA_SYMBOLS = r"(__)?(cuda[A-Z]|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc|nvJitLink)"
_VARIANT = re.compile(r"[\d.]+|[-_]?(cpu|cuda|gpu|rocm|hip|xpu|cu(?=\d))")


class Loading(NamedTuple):
    """What the loader makes of a package's files."""

    lookups: tuple[Lookup, ...] = ()
    mismatch: str | None = None
    doubt: str | None = None
    left_out: tuple[str, ...] = ()


def needed_by(path: str) -> tuple[str, ...]:
    with suppress(OSError, DamagedError):
        return elf.read(path).needed
    return ()


@functools.lru_cache(maxsize=1024)
def framework_of(soname: str) -> str | None:
    checkers = frameworks.checkers().values()
    return next((found.name for found in checkers if found.linked_as and re.match(found.linked_as, soname)), None)


def needs_gpu_library(path: str) -> bool:
    """Whether it is linked to one of NVIDIA's libraries or to a framework's."""
    return any(stem_of(soname) or framework_of(soname) for soname in needed_by(path))


def files_of(framework: Build) -> list[str]:
    """The framework's own shared libraries, which a package that is built on it finds loaded."""
    folders = [os.path.join(framework.location, name) for name in ("", "lib", "python")]
    files = [(folder, name) for folder in folders for name in list_folder(folder) if ".so" in name]
    return [os.path.join(*file) for file in files if framework_of(file[1]) == framework.name]


class Extensions:
    def __init__(self, files: Mapping[str, int], loader: Loader, framework: Build | None) -> None:
        """`files` are all of the package's shared libraries, with their sizes."""
        self._sizes, self._loader, self._framework = files, loader, framework
        self._damage = {path: damage for path in files if (damage := _damage(path))}
        self._linked = [path for path in files if needs_gpu_library(path)]
        self._loaded: list[str] = []
        self._answer = Answer()
        self._symbol_errors: dict[str, str] = {}

    def load(self, loaded: Iterable[str], declared: Callable[[str], str | None]) -> Loading:
        """`loaded` is what the process has by then. `declared` finds a library in the packages that this requires."""
        self._loaded = [path for path in dict.fromkeys(loaded) if not _damage(path) and not is_driver(path)]
        own = {os.path.basename(path): path for path in self._sizes if path not in self._damage}
        self._answer = self._ask()
        while more := {own.get(name) or declared(name) for name in self._answer.missing} - {None, *self._loaded}:
            self._loaded += sorted(filter(None, more))
            self._answer = self._ask()
        if self._answer.errors and not self._answer.found:  # the loader stopped at a damaged file
            return Loading(tuple(_lookup(path, error) for path, error in self._answer.errors.items()))
        self._symbol_errors = self._bind()
        return self._judge()

    def _ask(self, *, bind: bool = False) -> Answer:
        return self._loader.open([], None, [*self._loaded, *self._linked], bind=bind)

    def _bind(self) -> dict[str, str]:
        """Binding takes the loader 100 ms or more, so it only confirms what a quick look has found."""
        symbols = frameworks.checkers()[self._framework.name].symbols if self._framework else ""
        pattern = re.compile("|".join(filter(None, (symbols, _CUDA_SYMBOLS))).encode())
        suspects = {}
        for path in self._linked:
            if not self._missing(path):
                first = [found for name in needed_by(path) if (found := self._path_of(name))]
                providers = list(dict.fromkeys([*first, *self._answer.found.values()]))
                with suppress(OSError, DamagedError):
                    suspects[path] = elf.undefined(path, providers, pattern)
        confirmed = self._ask(bind=True).undefined if any(suspects.values()) else set()
        return {path: min(lacking) for path, names in suspects.items() if (lacking := confirmed & set(names))}

    def _path_of(self, soname: str) -> str | None:
        """The loader lists a file under the name by which it was first asked for, which for these is its path."""
        if path := self._answer.found.get(soname):
            return path
        paths = (*self._loaded, *self._linked)
        return next((path for path in paths if elf.read(path).soname == soname), None)

    def _missing(self, path: str) -> dict[str, str]:
        """Each library that `path` lacks, directly or not, and the file that asks for it."""
        missing, queue = {}, [path]
        for current in queue if self._answer.missing else ():
            for soname in needed_by(current):
                if soname in self._answer.missing:
                    missing[soname] = os.path.basename(current)
                elif (found := self._path_of(soname)) and found not in queue and not framework_of(soname):
                    queue.append(found)
        return missing

    def _fails(self, path: str) -> bool:
        is_too_new = path in self._answer.errors
        return bool(path in self._damage or is_too_new or path in self._symbol_errors or self._missing(path))

    def _modules(self) -> list[list[str]]:
        """The files that the package itself opens, largest first. The builds of one module are grouped together."""
        dependencies = {soname for path in self._linked for soname in needed_by(path)}
        groups: dict[str, list[str]] = {}
        for path in sorted([*self._linked, *self._damage], key=self._sizes.__getitem__, reverse=True):
            if os.path.basename(path) not in dependencies:
                groups.setdefault(_VARIANT.sub("", path), []).append(path)
        if self._framework and self._framework.has_cuda is False:
            return list(groups.values())
        return [[path for path in group if _uses_cuda(path)] or group for group in groups.values()]

    def _judge(self) -> Loading:
        modules = self._modules()
        failing = [group for group in modules if all(map(self._fails, group))]
        mismatched = [(group, mismatch) for group in failing if (mismatch := self._mismatch(group[0]))]
        if certain := [mismatch for group, mismatch in mismatched if not _has_one_for_each_release(group)]:
            return Loading(mismatch=certain[0])
        if mismatched:  # a package that chooses by the framework's release may know that this one needs no build
            return Loading(doubt="none of its builds loads with this framework, and it may not need one")
        faults = [group[0] for group in failing]
        if len(failing) < len(modules):  # then the others may be optional, as a plugin for TensorRT is
            faults = [path for path in faults if self._matters(path, is_largest=path == modules[0][0])]
        working = [path for group in modules for path in group if not self._fails(path)]
        lookups = {lookup.soname: lookup for path in (*working, *faults) for lookup in self._lookups(path)}
        left_out = (os.path.basename(group[0]) for group in failing if group[0] not in faults)
        return Loading(tuple(lookups.values()), left_out=tuple(left_out))

    def _matters(self, path: str, *, is_largest: bool) -> bool:
        is_broken_library = path in self._damage and elf.is_elf(path)  # and not a linker script, say
        return is_broken_library or (is_largest and all(map(stem_of, self._missing(path))))

    def _mismatch(self, path: str) -> str | None:
        """Why this file can't have been built for the installed framework."""
        name, framework = os.path.basename(path), self._framework
        if framework is None or not any(map(framework_of, needed_by(path))):
            return None
        if (symbol := self._symbol_errors.get(path)) and not re.match(_CUDA_SYMBOLS, symbol):
            return f"{name}: undefined symbol: {symbol}"
        for soname in self._missing(path):
            cuda = cuda_of([soname])
            if framework_of(soname) or (cuda and cuda != (framework.cuda or ())[:1]):
                return f"{name} needs {soname}"
        return None

    def _lookups(self, path: str) -> Iterable[Lookup]:
        name, needs = os.path.basename(path), tuple(filter(stem_of, needed_by(path)))
        if path in self._damage:
            yield _lookup(path, self._damage[path])
        if symbol := self._symbol_errors.get(path):
            named = tuple(soname for soname in needs if (stem_of(soname) or "").lower() in symbol.lower())
            yield replace(_lookup(path, f"undefined symbol: {symbol}"), needs=named or needs)
        for provider, (_, error) in self._answer.too_old.items():
            if self._answer.errors.get(path) == error:
                yield replace(_lookup(provider, error), needed_by=name)
        yield from (
            Lookup(soname, read_at="imported", needed_by=asker) for soname, asker in self._missing(path).items()
        )
        for soname in needs:
            if found := self._path_of(soname):
                yield replace(_lookup(found), soname=soname, needed_by=name)


def _has_one_for_each_release(group: list[str]) -> bool:
    """As in `addon_torch28.so` and `addon_torch29.so`, and unlike `conv2d.so` and `conv3d.so`."""
    names = (os.path.basename(path).partition(".cpython")[0] for path in group)
    return len(group) > 1 and all(re.search(r"\d[._]?\d", name) for name in names)


def _uses_cuda(path: str) -> bool:
    return any(stem_of(soname) or "cuda" in soname for soname in needed_by(path))


def uses_cuda(paths: Sequence[str]) -> bool:
    return any(map(_uses_cuda, paths))


def _lookup(path: str, error: str | None = None) -> Lookup:
    name, real = os.path.basename(path), os.path.realpath(path)
    return Lookup(name, read_at="imported", path=in_real_folder(path), error=error, real=real)


def _damage(path: str) -> str | None:
    try:
        elf.read(path)
    except DamagedError as error:
        return str(error)
    except OSError as error:
        return (error.strerror or "it can't be read").lower()
    return None


def any_damaged(paths: Iterable[str]) -> bool:
    return any(map(_damage, paths))
