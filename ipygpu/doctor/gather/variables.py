"""Which variables may be kept, and the mistakes that people make in setting them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from string import Template

from ipygpu import frameworks
from ipygpu.facts import Variables
from ipygpu.frameworks.base.variables import allowed_variables
from ipygpu.system.loader import split_library_path

_OFTEN_MISSPELT = (
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    *(name for checker in frameworks.checkers().values() for name in checker.often_misspelt),
)
_LOOK_ALIKES = {"LD_LIBRARY_PATH64", "LD_LIBRARY_PATH_64", "LD_LIBRARY_PATH_32", "DYLD_LIBRARY_PATH"}


def allowed(env: Mapping[str, str]) -> Variables:
    return {name: env[name] for name in allowed_variables() if name in env}


def misspelt(env: Mapping[str, str]) -> dict[str, str]:
    """Names within a letter or two of a real one. One that merely adds to it, as OLD_NAME does, is deliberate."""
    found = {}
    for name in env.keys() - {*allowed_variables(), *_LOOK_ALIKES}:
        for meant in difflib.get_close_matches(name.upper(), _OFTEN_MISSPELT, n=1, cutoff=0.9):
            if meant not in name or name in (f"{meant}S", f"{meant} "):
                found[name] = meant
    return dict(sorted(found.items()))


def bad_entries(env: Mapping[str, str], cwd: str) -> dict[str, str]:
    """The loader expands no `~` or `$NAME`, strips no quotes or spaces, and takes only folders."""
    found = {}
    for entry in split_library_path(env.get("LD_LIBRARY_PATH", "")):
        if not os.path.isdir(os.path.join(cwd, entry)):
            # Only names that may be shown are expanded, since the result is shown.
            known = allowed(env) | {name: env[name] for name in ("HOME", "USER") if name in env}
            meant = Template(entry.strip(" \t\"'")).safe_substitute(known)
            meant = env.get("HOME", "~") + meant[1:] if meant.startswith("~/") else meant
            meant = os.path.dirname(meant) if os.path.isfile(meant) else meant
            if os.path.isdir(meant):
                found[entry] = meant
    return found


def without_typos(env: Mapping[str, str], cwd: str) -> dict[str, Variables]:
    """The variables as they were meant: with a misspelt LD_LIBRARY_PATH put right, and with its bad entries."""
    under_wrong_name = [env[name] for name, meant in misspelt(env).items() if meant == "LD_LIBRARY_PATH"]
    corrections = {"misspelt": under_wrong_name, "mended": list(bad_entries(env, cwd).values())}
    return {
        name: allowed(env) | {"LD_LIBRARY_PATH": os.pathsep.join([*folders, env.get("LD_LIBRARY_PATH", "")])}
        for name, folders in corrections.items()
        if folders
    }
