"""A saved kernel's two names: the one that commands take, and the one in Jupyter's kernel picker."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from ipygpu.doctor.gather import kernelspecs
from ipygpu.doctor.gather.kernelspecs import Spec
from ipygpu.errors import IpygpuError

_VALID_NAME = re.compile(r"[a-z0-9_][a-z0-9._-]*")
_GENERIC_FOLDERS = {"", ".venv", "venv", "env", ".env", "default", "envs", ".pixi"}
_GPU_SUFFIX = re.compile(r" \(GPU(, [^()]+)?\)$")


def validate(name: str) -> None:
    if not _VALID_NAME.fullmatch(name.lower()):
        raise IpygpuError(f"{name!r} is not a kernel name. Use letters, digits, '.', '_' and '-'.")


def default_name(source: Spec | None, prefix: str) -> str:
    """`source` is the kernel that is copied, and `prefix` is the environment of the new one."""
    if source and source.record:
        return source.name
    if source and source.name != "python3":
        return f"{source.name}-gpu"
    slug = re.sub(r"[^a-z0-9._]+", "-", _environment_name(prefix).lower()).strip("-.")
    return f"{slug or 'python'}-gpu"


def display_name(name: str, source: Spec | None, prefix: str, replaced: Spec | None) -> str:
    """One that no other kernel has. `replaced` is the earlier save under the same name."""
    taken = _display_names(without=name)
    stem = _stem(source, prefix)
    plain = f"{stem} (GPU)"
    qualified, number = f"{stem} (GPU, {name})", 1
    while qualified in taken:
        number += 1
        qualified = f"{stem} (GPU, {name} {number})"

    previous: str = replaced.document["display_name"] if replaced else ""
    if previous and previous not in taken and _GPU_SUFFIX.sub("", previous) == stem:
        return previous  # the user knows the kernel by it
    return plain if name == default_name(source, prefix) and plain not in taken else qualified


def _stem(source: Spec | None, prefix: str) -> str:
    if source is None or (source.name == "python3" and not source.record):
        return _environment_name(prefix)
    shown: str = source.document.get("display_name") or source.name
    return _GPU_SUFFIX.sub("", shown) if source.record else shown


def _environment_name(prefix: str) -> str:
    return next((part for part in reversed(prefix.split(os.sep)) if part not in _GENERIC_FOLDERS), "python")


def _display_names(*, without: str) -> set[str]:
    names = set()
    for name, folder in kernelspecs.registered().items():
        if name != without:
            with suppress(IpygpuError):  # a kernel that can't start is no reason not to save ours
                names.add(kernelspecs.read(name, folder).document.get("display_name") or name)
    return names
