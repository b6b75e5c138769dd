"""What a report asks to be done, and what doing it would do to other libraries."""

from __future__ import annotations

import os
from collections.abc import Collection

from ipygpu.doctor.rules import advice, judge
from ipygpu.doctor.rules.advice import Remedy
from ipygpu.facts import Facts
from ipygpu.nvidia.catalog import title_of
from ipygpu.system.files import list_folder, same_file

ROUNDS = 5
"""One repair can uncover the next: another interpreter, then its activation, then a library, then its parts."""

_SYSTEM_LIBRARIES = ("libc.so", "libstdc++.so", "libssl.so", "libtinfo")


def remedies(facts: Facts) -> list[Remedy]:
    return [finding.fix for finding in judge(facts).findings if isinstance(finding.fix, Remedy)]


def harm_of(folder: str, wanted: Collection[str], facts: Facts) -> str | None:
    """Why this folder must not go on LD_LIBRARY_PATH, where it would outrank copies that work now."""
    names = set(list_folder(folder)) - set(map(os.path.basename, wanted))
    if any(name.startswith(_SYSTEM_LIBRARIES) for name in names):
        return "it holds system libraries too, which would break other programs"
    for framework, install in facts.installs.items():
        for lookup in install.lookups or ():
            if (
                lookup.ok
                and lookup.soname in names
                and not same_file(lookup.path or "", os.path.join(folder, lookup.soname))
            ):
                return f"it would replace {advice.title(framework)}'s copy of {title_of(lookup.soname)}"
    return None


def made_worse(before: Facts, after: Facts) -> str | None:
    """A framework that would lose the GPU, or a library, by the change."""
    was, becomes = judge(before).states, judge(after).states
    for name, install in after.installs.items():
        earlier = before.installs.get(name)
        if earlier and earlier.build.location == install.build.location:
            loaded = {lookup.soname for lookup in earlier.lookups or () if lookup.ok}
            loses_one = any(not lookup.ok and lookup.soname in loaded for lookup in install.lookups or ())
            if loses_one or (was.get(name), becomes.get(name)) == ("ready", "blocked"):
                return advice.title(name)
    return None
