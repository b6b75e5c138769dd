"""Asks Linux's loader which file a library name leads to, without running any of its code.

A search starts from the RUNPATH of the library that asks, which `ctypes.CDLL` and `ldd` both
ignore. So we preload a code-free stand-in for the asker into the target's Python, in the mode
where glibc lists what it would load and exits.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ipygpu.system import elf
from ipygpu.system.children import Children
from ipygpu.system.files import list_folder, read_text
from ipygpu.system.linkage import DamagedError, Linkage
from ipygpu.system.loader.base import Answer, Loader, soname_of, split_library_path

_TIMEOUT = 10.0
_LISTED = re.compile(r"^\t(?:(?P<name>\S+) => )?(?:not found|(?P<path>.+) \(0x[0-9a-f]+\))$", re.MULTILINE)
_FATAL = re.compile(r"error while loading shared libraries: (?P<path>.+?): (?P<error>.+)")
_UNDEFINED = re.compile(r"^(?P<error>undefined symbol: .+)\t\((?P<path>.+)\)$", re.MULTILINE)
_NO_VERSION = re.compile(
    r": (?P<provider>.+): (?P<error>version `.+' not found) \(required by (?P<path>.+)\)$", re.MULTILINE
)
_SETTINGS = "/etc/ld.so.conf.d"
_SYSTEM_FOLDERS = ("/lib", "/usr/local/lib", "/usr/lib", "/lib64", "/usr/lib64")


def linux_loader(python: str, env: Mapping[str, str], cwd: str, children: Children) -> Loader:
    """The real loader where it can be asked, and a plain search elsewhere (musl, no /proc)."""
    try:
        program = elf.read(os.path.realpath(python))
    except (OSError, DamagedError):
        return PathSearch(env, cwd)
    is_glibc = os.path.basename(program.loader or "").startswith(("ld-linux", "ld64"))
    if is_glibc and os.path.isdir("/proc/self/fd"):
        return GlibcTrace(python, program.machine, env, cwd, children)
    return PathSearch(env, cwd)


@dataclass
class GlibcTrace:
    python: str
    machine: int
    env: Mapping[str, str]
    cwd: str
    children: Children
    exact: bool = True
    _folders: dict[Linkage | None, list[str]] = field(default_factory=dict)

    def open(self, names: Sequence[str], asker: Linkage | None, loaded: Sequence[str], *, bind: bool = False) -> Answer:
        if asker not in self._folders:  # most of TensorFlow's 300 are left over from its build
            self._folders[asker] = list(filter(os.path.isdir, asker.folders)) if asker else []
        folders = self._folders[asker]
        stub = elf.stub(self.machine, [*loaded, *names], folders, is_rpath=not asker or asker.is_rpath)
        env = {name: value for name, value in self.env.items() if name not in ("LD_DEBUG", "LD_AUDIT")}
        env |= {"LD_TRACE_LOADED_OBJECTS": "1", "LC_ALL": "C"}
        if bind:
            env |= {"LD_WARN": "1", "LD_BIND_NOW": "1"}
        # Named by descriptor: LD_PRELOAD splits on spaces, and there is no file to leave behind.
        with tempfile.TemporaryFile() as file:
            file.write(stub)
            file.flush()
            stub_path = f"/proc/self/fd/{file.fileno()}"
            env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {stub_path}"
            outcome = self.children.run(
                [self.python, "-V"], env=env, cwd=self.cwd, timeout=_TIMEOUT, pass_fds=[file.fileno()]
            )
        if fatal := _FATAL.search(outcome.stderr):
            return Answer(errors={self._absolute(fatal["path"]): fatal["error"]})
        if outcome.status is not None and outcome.status < 0:
            # The loader itself dies on a file that is cut short, without naming it.
            searched = PathSearch(self.env, self.cwd).open(names, asker, loaded)
            if searched.errors:
                return searched
        if stub_path not in outcome.stdout:
            raise OSError(f"the loader {outcome.failure or 'gave no listing'}")
        return self._parse(outcome.stdout + outcome.stderr)

    def _parse(self, listing: str) -> Answer:
        answer = Answer()
        for line in _LISTED.finditer(listing):
            if line["path"] is None:
                answer.missing.append(line["name"])
            else:
                answer.found[line["name"] or os.path.basename(line["path"])] = self._absolute(line["path"])
        for problem in (*_NO_VERSION.finditer(listing), *_UNDEFINED.finditer(listing)):
            answer.errors.setdefault(self._absolute(problem["path"]), problem["error"])
        for problem in _NO_VERSION.finditer(listing):
            user = os.path.basename(problem["path"])
            answer.too_old.setdefault(self._absolute(problem["provider"]), (user, problem["error"]))
        answer.undefined = set(re.findall(r"^undefined symbol: ([^,\s]+)", listing, re.MULTILINE))
        return answer

    def copies(self, name: str) -> list[str]:
        return PathSearch(self.env, self.cwd).copies(name)

    def _absolute(self, path: str) -> str:
        return tidy(os.path.join(self.cwd, path))


@dataclass
class PathSearch:
    """Follows the loader's documented order. It reads the settings behind ld.so.cache, and checks no symbols."""

    env: Mapping[str, str]
    cwd: str
    exact: bool = False

    def open(self, names: Sequence[str], asker: Linkage | None, loaded: Sequence[str], *, bind: bool = False) -> Answer:
        answer = Answer()
        known = {soname_of(path) for path in loaded}
        queue = [(name, asker) for name in names]
        for name, parent in queue:
            if name in known or name in answer.found:
                continue
            path = next(iter(self.copies(name, parent)), None)
            if path is None:
                answer.missing.append(name)
                continue
            answer.found[os.path.basename(name)] = path
            try:
                linkage = elf.read(path)
            except (OSError, DamagedError) as error:
                answer.errors[path] = str(error)
            else:
                queue += [(needed, linkage) for needed in linkage.needed]
        return answer

    def copies(self, name: str, asker: Linkage | None = None) -> list[str]:
        paths = (os.path.join(self.cwd, folder, name) for folder in self._folders(asker))
        return [tidy(path) for path in paths if os.path.isfile(path)]

    def _folders(self, asker: Linkage | None) -> list[str]:
        variable = split_library_path(self.env.get("LD_LIBRARY_PATH", ""))
        own = list(asker.folders) if asker else []
        searched = own + variable if asker and asker.is_rpath else variable + own
        settings = "\n".join(read_text(_SETTINGS, name) for name in list_folder(_SETTINGS))
        return [*searched, *re.findall(r"^/.*", settings, re.MULTILINE), *_SYSTEM_FOLDERS]


def tidy(path: str) -> str:
    """Remove `..` without changing the file meant. A link in the last place stays: it sets `$ORIGIN`."""
    if ".." not in path:
        return os.path.normpath(path)
    folder, name = os.path.split(path)
    short, real = os.path.normpath(folder), os.path.realpath(folder)
    return os.path.join(short if os.path.realpath(short) == real else real, name)
