"""Plays a framework's load plan against the loader, one request at a time, as the framework would."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ipygpu.facts import Lookup, Request, Version
from ipygpu.nvidia.libraries import CUDNN_PARTS, is_driver, major_of, stem_of, version_of
from ipygpu.system import elf
from ipygpu.system.files import in_real_folder, read_text
from ipygpu.system.loader import Answer, Loader, soname_of


def resolve(plan: Sequence[Request], loader: Loader, mapped: Sequence[str]) -> tuple[Lookup, ...]:
    process = _Process(loader, mapped)
    for request in plan:
        process.open(request)
    process.open_cudnn_parts()
    process.bind()
    return tuple(
        replace(lookup, path=in_real_folder(lookup.path), real=os.path.realpath(lookup.path)) if lookup.path else lookup
        for lookup in process.lookups.values()
    )


def cudnn_version(path: str) -> Version | None:
    """From the file's full name, or from the header that a wheel installs with it."""
    named = version_of(os.path.basename(os.path.realpath(path)).partition(".so")[2])
    header = read_text(os.path.dirname(path), "..", "include", "cudnn_version.h")
    stated = tuple(map(int, re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", header)))
    return named if len(named) > 1 else stated if stated[:1] == named else None


class _Process:
    """What a process would have loaded so far. A name that is loaded always wins over a search."""

    def __init__(self, loader: Loader, mapped: Sequence[str]) -> None:
        self.loader = loader
        self.mapped = {soname_of(path): path for path in mapped}
        self.loaded = dict(self.mapped)
        self.lookups: dict[str, Lookup] = {}
        self._files: dict[str, elf.Linkage | str] = {}

    def open(self, request: Request, known: Answer | None = None) -> None:
        asker = self._linkage(request.asker) if request.asker else None
        if isinstance(asker, str):
            self._record(Lookup(os.path.basename(request.asker or ""), path=request.asker, error=asker))
            return
        attempts = []
        for name in request.names:
            found = self._attempt(name, known or self._ask(name, asker), request)
            attempts.append(found)
            if all(lookup.ok for lookup in found):
                self.loaded |= {
                    soname_of(lookup.path): lookup.path for lookup in found if lookup.path and stem_of(lookup.soname)
                }
                break
        if request.role != "preload":
            for lookup in _outcome(attempts):
                if stem_of(lookup.soname) or lookup.needs or not lookup.ok:
                    self._record(lookup)

    def _ask(self, name: str, asker: elf.Linkage | None) -> Answer:
        soname = os.path.basename(name)
        if soname in self.loaded:
            return Answer()
        if os.path.isabs(name) and not any(map(self._needs_a_search, self._needed(name))):
            return Answer({soname: name} if os.path.exists(name) else {})
        return self.loader.open([name], asker, self._present(self.loaded.values()))

    def _attempt(self, name: str, answer: Answer, request: Request) -> list[Lookup]:
        """The library asked for, then each that it brings in."""
        soname = os.path.basename(name)
        if answer.errors and not answer.found:  # the loader stopped at one file
            broken = [Lookup(os.path.basename(path), path=path, error=why) for path, why in answer.errors.items()]
            return [replace(lookup, role=request.role, read_at=request.read_at) for lookup in broken]

        lookups: dict[str, Lookup] = {}
        queue: list[tuple[str, str | None]] = [(soname, None)]
        for current, parent in queue:
            if current in lookups:
                continue
            path = self.loaded.get(current) or answer.found.get(current)
            is_mapped = current in self.mapped
            linkage = self._linkage(path) if path and not is_mapped else None
            error = linkage if isinstance(linkage, str) else answer.errors.get(path or "")
            needs = tuple(filter(stem_of, self._needed(path))) if path else ()
            lookups[current] = Lookup(current, request.role, request.read_at, path, error, parent, needs, is_mapped)
            folder = (path or "").removesuffix(current)
            for needed in self._needed(path) if path else ():
                is_sibling = answer.found.get(needed) == folder + needed
                if stem_of(needed) or needed in answer.missing or (is_sibling and not stem_of(current)):
                    queue.append((needed, current))
        return list(lookups.values())

    def _needs_a_search(self, soname: str) -> bool:
        return soname not in self.loaded and not soname.startswith(_C_RUNTIME)

    def open_cudnn_parts(self) -> None:
        """libcudnn is a thin front that opens its parts later, and aborts the process if one is missing."""
        for libcudnn in [
            lookup for lookup in self.lookups.values() if lookup.soname.startswith("libcudnn.so") and lookup.ok
        ]:
            major = major_of(libcudnn.soname) or 0
            release = os.path.basename(os.path.realpath(libcudnn.path or "")).partition(".so")[2]
            asker = libcudnn.path if os.path.exists(libcudnn.path or "") else None
            names = [f"libcudnn_{part}.so.{major}" for part in CUDNN_PARTS.get(major, ())]
            if major >= 9 and release != f".{major}":  # it tries its own exact release first
                exact = [name.partition(".so")[0] + f".so{release}" for name in names if name not in self.loaded]
                self._open_together([Request((name,), asker, "preload") for name in exact])
            self._open_together([Request((name,), asker, libcudnn.role, "later") for name in names])

    def _open_together(self, requests: list[Request]) -> None:
        """One question does for requests from one asker when none needs a later one, unless a file is broken."""
        names = [request.names[0] for request in requests if request.names[0] not in self.loaded]
        asker = self._linkage(requests[0].asker) if names and requests[0].asker else None
        answer = None
        if isinstance(asker, elf.Linkage):
            answer = self.loader.open(names, asker, self._present(self.loaded.values()))
        for request in requests:
            self.open(request, answer if answer and not answer.errors else None)

    def bind(self) -> None:
        """A library that was built against a newer neighbour is found, and then fails on a symbol."""
        if not all(lookup.ok for lookup in self.lookups.values() if lookup.needed_by):
            return
        fresh = {
            lookup.path: lookup for lookup in self.lookups.values() if lookup.ok and lookup.needs and not lookup.mapped
        }
        # Binding takes the loader up to 100 ms, so it is asked only where a quick look finds a suspect.
        if any(self._is_suspect(lookup) for lookup in fresh.values()):
            # All at once, as in the process: PyTorch's own libraries lean on each other's symbols.
            paths = self._present(dict.fromkeys(filter(None, [*self.loaded.values(), *fresh])))
            for path, error in self.loader.open([], None, paths, bind=True).errors.items():
                if path in fresh:
                    self.lookups[fresh[path].soname] = _with_symbol_error(fresh[path], error)

    def _is_suspect(self, lookup: Lookup) -> bool:
        providers = self._present(filter(None, map(self.loaded.get, lookup.needs)))
        starts = tuple(_SYMBOL_STARTS.get(stem, stem).encode() for stem in map(stem_of, lookup.needs) if stem)
        return elf.may_lack_symbols(lookup.path or "", providers, starts)

    def _record(self, lookup: Lookup) -> None:
        earlier = self.lookups.get(lookup.soname, lookup)
        # A failure stands even if a later request finds the file: what needed it has failed by then.
        kept = lookup if earlier.ok and not lookup.ok else earlier
        if lookup.role == "required" != earlier.role:
            kept = replace(kept if kept.ok == lookup.ok else lookup, role="required", read_at=lookup.read_at)
        self.lookups[lookup.soname] = kept

    def _present(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if isinstance(self._linkage(path), elf.Linkage) and not is_driver(path)]

    def _needed(self, path: str) -> tuple[str, ...]:
        linkage = self._linkage(path)
        return linkage.needed if isinstance(linkage, elf.Linkage) else ()

    def _linkage(self, path: str) -> elf.Linkage | str | None:
        """Its linkage, or why it has none."""
        if path.endswith(".dll"):
            return None
        if path not in self._files:
            try:
                self._files[path] = elf.read(path)
            except elf.DamagedError as error:
                self._files[path] = str(error)
            except OSError as error:
                self._files[path] = (error.strerror or "it can't be read").lower()
        return self._files[path]


_SYMBOL_STARTS = {"cudart": "cuda", "nvJitLink": "__nvJitLink"}
_C_RUNTIME = (
    "libc.so",
    "libm.so",
    "libdl.so",
    "librt.so",
    "libpthread.so",
    "libgcc_s.",
    "libstdc++.",
    "ld-linux",
)


def _with_symbol_error(lookup: Lookup, error: str) -> Lookup:
    """NVIDIA's symbols start with their library's name, which narrows the needs to the one at fault."""
    named = tuple(name for name in lookup.needs if (stem_of(name) or name).lower() in error.lower())
    return replace(lookup, error=error, needs=named or lookup.needs)


def _outcome(attempts: list[list[Lookup]]) -> list[Lookup]:
    """An unversioned fallback counts only if it leads to the major version that was asked for."""
    first, last = attempts[0], attempts[-1]
    if last is first or not all(lookup.ok for lookup in last):
        return first
    actual = soname_of(last[0].path or "")
    if major_of(actual) in (None, major_of(first[0].soname)):
        return [replace(last[0], soname=first[0].soname), *last[1:]]
    # The framework starts with it, and only its profiler fails.
    return [replace(first[0], role="profiler", substitute=os.path.realpath(last[0].path or "")), *first[1:]]
