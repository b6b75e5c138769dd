"""The installers' records of what is in an environment. Each is read only when something is asked of it.

importlib.metadata parses a whole record to give one field, which is too slow for hundreds of packages.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote, urlsplit

from ipygpu.facts import Interpreter
from ipygpu.frameworks.base.requirements import name_in, normalised
from ipygpu.system.files import list_folder, read_text

_FOLDER = re.compile(r"([^-]+?)(?:-([^-]+).*)?\.(?:dist|egg)-info")
_MOST_FILES = 20_000
"""Where there is no list of a package's files, the search of its folders stops after this many."""


def find(interpreter: Interpreter) -> tuple[Distribution, ...]:
    """In `sys.path` order, so the first of a name is the one that counts."""
    return tuple(
        Distribution(normalised(match[1]), match[2] or "", os.path.join(folder, entry), interpreter.path)
        for folder in dict.fromkeys(interpreter.path)
        for entry in list_folder(folder)
        if entry.endswith("-info") and not entry.startswith("~") and (match := _FOLDER.fullmatch(entry))
    )


class Distribution:
    def __init__(self, name: str, version: str, metadata: str, path: Sequence[str] = ()) -> None:
        self.name, self.version = name, version
        self.metadata = metadata
        """The path of its `.dist-info` folder."""
        self.site = os.path.dirname(metadata)
        self._path = path
        self._texts: dict[str, str] = {}

    def _text(self, file: str) -> str:
        if file not in self._texts:
            self._texts[file] = read_text(self.metadata, file)
        return self._texts[file]

    @property
    def is_egg(self) -> bool:
        return self.metadata.endswith(".egg-info")

    @property
    def requires(self) -> list[str]:
        if self.is_egg:  # what follows a heading belongs to an extra
            return re.split(r"(?m)^\[", self._text("requires.txt"))[0].split()
        headers = self._text("METADATA").partition("\n\n")[0]
        return re.findall(r"\nRequires-Dist: *(.+)", f"\n{headers}")

    def required_names(self, *, with_extras: bool = False) -> set[str]:
        return {normalised(name_in(line)) for line in self.requires if with_extras or not is_for_extra(line)}

    def mentions(self, names: Sequence[str]) -> bool:
        """Whether it may require one of these. It is a quick look, before its requirements are parsed."""
        file, start = ("requires.txt", "") if self.is_egg else ("METADATA", "Dist: ")
        return any(start + name in self._text(file) for name in names)

    @property
    def tags(self) -> list[str]:
        """Those of its wheel. There are none if it did not come from one."""
        return [
            line.removeprefix("Tag:").strip() for line in self._text("WHEEL").split("\n") if line.startswith("Tag:")
        ]

    @property
    def is_compiled(self) -> bool:
        """Whether its wheel was built for one platform."""
        return any(not tag.endswith("-any") for tag in self.tags)

    @cached_property
    def source_folder(self) -> str | None:
        """For an editable install, the project that it points to."""
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            origin = json.loads(self._text("direct_url.json"))
            if origin["dir_info"].get("editable"):
                return unquote(urlsplit(origin["url"]).path)
        return None

    @property
    def damage(self) -> str | None:
        """What is wrong with its record, as the end of a sentence."""
        if self.is_egg:
            return None
        if not re.search(r"^Name: *\S", self._text("METADATA"), re.MULTILINE):
            return "its METADATA is missing or damaged"
        return None if self._has_record else "its RECORD, the list of its files, is missing or damaged"

    @property
    def _has_record(self) -> bool:
        return bool(re.match(r"[^\0\n]+,[^,\n]*,\d*$", self._text("RECORD"), re.MULTILINE))

    @property
    def _listing(self) -> str:
        """Its RECORD or, where that does not list its code, the same made from its folders."""
        if self._has_record and not self.source_folder:
            return self._text("RECORD")
        if "" not in self._texts:
            self._texts[""] = "".join(itertools.islice(self._walk(), _MOST_FILES))
        return self._texts[""]

    def _walk(self) -> Iterator[str]:
        source = self.source_folder
        roots = [self.site, *([source, os.path.join(source, "src"), *self._path] if source else [])]
        for module in self._stated_modules():
            for root in roots:
                entries = [entry for entry in list_folder(root) if entry.partition(".")[0] == module]
                entries = [entry for entry in entries if not entry.endswith("-info")]
                for top in (os.path.join(root, entry) for entry in entries):
                    within = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
                    for path in [top] if os.path.isfile(top) else within:
                        with suppress(OSError):
                            yield f'"{path}",,{os.path.getsize(path)}\n'
                if entries:
                    break

    def _stated_modules(self) -> list[str]:
        return [name for name in self._text("top_level.txt").split() if name.isidentifier()] or [
            self.name.replace("-", "_")
        ]

    def files(self, ending: str, rest: str = "") -> dict[str, int]:
        """The paths and sizes of those whose names end with `ending`, or with that and the pattern `rest`."""
        listing, found = self._listing, {}
        # The search is for the ending, because that is many times quicker than going line by line.
        for match in re.finditer(rf'{re.escape(ending)}{rest}(?="?,[^,\n]*,(\d*)$)', listing, re.MULTILINE):
            name = listing[listing.rfind("\n", 0, match.start()) + 1 : match.end()].removeprefix('"')
            found[os.path.join(self.site, name)] = int(match[1] or 0)
        return found

    @cached_property
    def shared_libraries(self) -> dict[str, int]:
        return self.files(".so", r"(?:\.\d+)*")

    @property
    def modules(self) -> tuple[str, ...]:
        """Its top-level modules."""
        if self._text("top_level.txt") or not self._has_record or self.source_folder:
            return tuple(self._stated_modules())
        tops = re.findall(r"^(\w+)(?:/__init__\.py|\.py|\.[\w.-]*(?:so|pyd)),", self._listing, re.MULTILINE)
        return tuple(dict.fromkeys(tops)) or tuple(self._stated_modules())


def is_for_extra(requirement: str) -> bool:
    return "extra" in requirement.partition(";")[2]
