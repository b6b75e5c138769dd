"""bitsandbytes. It holds one library for each version of CUDA, and opens the one for PyTorch's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ipygpu.display.words import dotted, listing
from ipygpu.facts import Build, Facts, Request, Version
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes, install
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.library import Library, Surroundings, lacks
from ipygpu.system.files import list_folder, read_text

_OVERRIDE = "BNB_CUDA_VERSION"
_FILE = re.compile(r"libbitsandbytes_cuda(\d+)(\d)\.(?:so|dll)")


def no_binary(facts: Facts) -> Iterator[Finding]:
    found = facts.libraries.get("bitsandbytes")
    parts = found.build.parts if found else {}
    if found is None or not lacks(found.build, "binary"):
        return
    has = Evidence("has", f"CUDA {parts['versions']}" if parts["versions"] else "no CUDA library")
    effect = Evidence("effect", "it logs an error, and every quantised layer fails")
    if override := parts.get(_OVERRIDE):
        title = f"{_OVERRIDE}={override} asks {build_title(found.build)} for a library that it does not have."
        text = f"Take the variable away where it is set{fixes.then_restart(facts)}. For now:"
        fix = Fix(text, (fixes.set_variable(facts, _OVERRIDE, None),))
    else:
        title = f"{build_title(found.build)} has no library for PyTorch's CUDA {parts['wanted']}."
        newer = install.add(facts, found.build, f"bitsandbytes>{found.build.version or 0}")
        fix = Fix(f"Install a later release{fixes.then_restart(facts)}:", (newer,))
    yield Finding("package-mismatch", "error", title, (has, effect), fix, "bitsandbytes")


class BitsAndBytes(Library):
    rules = (no_binary,)

    def describe(self, build: Build, around: Surroundings) -> Build:
        build, torch = replace(build, runs_on="torch"), around.builds.get("torch")
        if not (torch and torch.cuda):
            return build
        matches = filter(None, map(_FILE.fullmatch, list_folder(build.location)))
        files: dict[Version, str] = {(int(match[1]), int(match[2])): match[0] for match in matches}
        override = around.env.get(_OVERRIDE)
        if override:
            name = next((name for name in files.values() if f"cuda{override}." in name), None)
        else:
            takes_nearest = "lower = " in read_text(build.location, "cextension.py")
            name = _choose(files, torch.cuda[:2], takes_nearest)
        parts = {
            "binary": name and os.path.join(build.location, name),
            "wanted": dotted(torch.cuda[:2]),
            "versions": listing(map(dotted, sorted(files))),
            _OVERRIDE: override,
        }
        return replace(build, has_cuda=True, cuda=torch.cuda[:1], parts=parts)

    def plan(self, build: Build, around: Surroundings) -> list[Request]:
        return [Request((path,), read_at="imported") for path in [build.parts.get("binary")] if path]


def _choose(files: dict[Version, str], wanted: Version, takes_nearest: bool) -> str | None:
    """Later releases take the nearest version within the major one, and try the earlier ones first."""
    near = [version for version in files if version[0] == wanted[0]] if takes_nearest else []
    earlier = [version for version in near if version <= wanted]
    return files.get(max(earlier, default=min(near, default=wanted)))


LIBRARY = BitsAndBytes("bitsandbytes")
