"""Keeps a repair for one framework from breaking another, or other programs."""

from __future__ import annotations

import os
from collections.abc import Collection

from ipygpu import frameworks
from ipygpu.doctor.rules import judge
from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.nvidia.libraries import title_of
from ipygpu.system.files import list_folder, same_file

_SYSTEM_LIBRARIES = ("libc.so", "libstdc++.so", "libssl.so", "libtinfo")


def why_unsafe(folder: str, wanted: Collection[str], facts: Facts) -> str | None:
    """Why this folder must not go on LD_LIBRARY_PATH, where its other files would outrank copies that work now."""
    other_files = set(list_folder(folder)) - set(map(os.path.basename, wanted))
    if any(name.startswith(_SYSTEM_LIBRARIES) for name in other_files):
        return "it also holds system libraries, which could break other programs"
    for framework, install in facts.every_install.items():
        for lookup in install.lookups or ():
            competes = lookup.ok and lookup.soname in other_files
            if competes and not same_file(lookup.path or "", os.path.join(folder, lookup.soname)):
                return f"it would replace {frameworks.title(framework)}'s copy of {title_of(lookup.soname)}"
    return None


def refuse_if_worse(before: Facts, after: Facts) -> None:
    """Raise if a framework would lose the GPU, or a library, by the change."""
    old_states, new_states = judge(before).states, judge(after).states
    for name, install in after.installs.items():
        earlier = before.installs.get(name)
        if earlier is None or earlier.build.location != install.build.location:
            continue
        working = {lookup.soname for lookup in earlier.lookups or () if lookup.ok}
        loses_a_library = any(not lookup.ok and lookup.soname in working for lookup in install.lookups or ())
        loses_the_gpu = old_states.get(name) == "ready" and new_states.get(name) == "blocked"
        if loses_a_library or loses_the_gpu:
            raise IpygpuError(
                f"Nothing was changed, because the repair would break {frameworks.title(name)}. "
                "Give each framework its own environment."
            )
