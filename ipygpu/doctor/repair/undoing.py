"""`--undo`: removes a kernel that `--save` wrote."""

from __future__ import annotations

import os
import sys

from ipygpu.doctor.gather import subjects
from ipygpu.doctor.gather.kernelspecs import Spec
from ipygpu.doctor.repair import store
from ipygpu.doctor.repair.result import Repair
from ipygpu.errors import IpygpuError


def undo(*, name: str | None, python: str | os.PathLike[str] | None, kernel: str | None, dry_run: bool) -> Repair:
    """It goes by what was recorded, so it still works after the original kernel or environment is gone."""
    if python is not None and kernel is not None:
        raise IpygpuError("Choose one target: a Python or a kernel.")
    saved = store.saved()
    if name is not None:
        matches = [spec for spec in saved if spec.name == name.lower()]
    elif kernel is not None:
        matches = [spec for spec in saved if _is_for(spec, None, kernel)]
    elif python is not None:
        matches = [spec for spec in saved if _is_for(spec, _interpreter(python), None)]
    else:
        this_kernel = subjects.this_process().target.kernel_name
        matches = [spec for spec in saved if _is_for(spec, sys.executable, this_kernel)]

    if not matches:
        notes = [f"To remove the saved kernel {spec.name!r}, use --undo --name {spec.name}" for spec in saved]
        return Repair("unchanged", "ipygpu has saved no such kernel, so there is nothing to undo.", notes=notes)
    if len(matches) > 1:
        names = ", ".join(spec.name for spec in matches)
        raise IpygpuError(f"Several saved kernels match. Choose one with --name: {names}.")
    spec = matches[0]
    store.refuse_if_edited(spec)
    changes = [f"Remove the kernel {spec.name!r} from {spec.folder}"]
    if dry_run:
        return Repair("planned", "Nothing was removed. This is what --undo would do.", changes=changes)
    store.remove(spec)
    return Repair("removed", "Removed the saved kernel.", changes=changes, kernel=spec.name)


def _interpreter(python: str | os.PathLike[str]) -> str:
    try:
        return subjects.from_python(os.fspath(python)).python
    except IpygpuError:  # it may have been deleted since
        return os.path.abspath(os.path.expanduser(python))


def _is_for(spec: Spec, python: str | None, kernel: str | None) -> bool:
    """A target can be named by what it was saved from, or by what it is now. None matches anything."""
    origin = spec.record["origin"]
    has_kernel = kernel is None or kernel.lower() in (spec.name, origin.get("kernel"))
    has_python = python is None or python in (origin.get("python"), spec.record.get("python"))
    return has_kernel and has_python
