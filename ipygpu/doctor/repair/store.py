"""The user's kernel folder. A kernel is written or removed whole, and only ours are ever touched."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from contextlib import suppress

from ipygpu.doctor.gather import kernelspecs
from ipygpu.doctor.gather.kernelspecs import Spec
from ipygpu.doctor.launcher import LINKS_FOLDER
from ipygpu.doctor.repair.contents import Contents
from ipygpu.errors import IpygpuError
from ipygpu.system.files import list_folder


def kernels_folder() -> str:
    from jupyter_core.paths import jupyter_data_dir

    return os.path.join(jupyter_data_dir(), "kernels")


def saved() -> list[Spec]:
    """The kernels that ipygpu saved. A copy of one under another name is the user's own."""
    specs = []
    for name in list_folder(kernels_folder()):
        with suppress(IpygpuError):
            specs.append(kernelspecs.read(name, os.path.join(kernels_folder(), name)))
    return [
        spec
        for spec in specs
        if isinstance(spec.record, dict)
        and spec.record.get("name") == spec.name
        and isinstance(spec.record.get("origin"), dict)
    ]


def _is_as_written(spec: Spec) -> bool:
    files, links = {}, {}
    for entry in list(os.scandir(spec.folder)):
        if entry.name == LINKS_FOLDER and entry.is_dir(follow_symlinks=False):
            links = {name: os.readlink(os.path.join(entry.path, name)) for name in os.listdir(entry.path)}
        elif entry.name != "kernel.json":
            with open(entry.path, "rb") as file:
                files[entry.name] = file.read()
    return bool(Contents(spec.document, files, links).digest == spec.record.get("digest"))


def refuse_if_edited(spec: Spec) -> None:
    try:
        is_intact = _is_as_written(spec)
    except OSError:  # we write nothing that can't be read back this way
        is_intact = False
    if not is_intact:
        raise IpygpuError(
            f"The kernel {spec.name!r} was edited after ipygpu saved it, so it is left as it is. "
            f"To remove it yourself: jupyter kernelspec remove {spec.name}"
        )


def write(name: str, contents: Contents) -> None:
    """Builds the kernel out of Jupyter's sight, then renames it into place."""
    kernels = kernels_folder()
    # Each saved kernel records this, so that whichever is removed last can remove the folders too.
    made = max([_missing_levels(kernels), *map(_folders_made, saved())])
    metadata = contents.document["metadata"]
    record = metadata["ipygpu"] | {"digest": contents.digest, "folders_made": made}
    document = contents.document | {"metadata": metadata | {"ipygpu": record}}
    files = contents.files | {"kernel.json": json.dumps(document, indent=1).encode() + b"\n"}
    try:
        os.makedirs(kernels, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ipygpu-", dir=kernels) as staging:
            new = os.path.join(staging, "new")
            os.mkdir(new, 0o700)  # the spec that it copies may hold secrets
            for file_name, data in files.items():
                with open(os.path.join(new, file_name), "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            for link, target in contents.links.items():
                os.makedirs(os.path.join(new, LINKS_FOLDER), exist_ok=True)
                os.symlink(target, os.path.join(new, LINKS_FOLDER, link))
            _swap(new, os.path.join(kernels, name), os.path.join(staging, "old"))
    except OSError as error:
        _remove_empty(kernels, made)
        raise IpygpuError(
            f"Nothing was saved: {kernels} can't be written ({error.strerror}). "
            "Make it writable, or point JUPYTER_DATA_DIR at a folder that is."
        ) from None


def _swap(new: str, place: str, aside: str) -> None:
    """Put `new` in `place`. If that fails, what was there comes back."""
    try:
        if os.path.exists(place):
            os.rename(place, aside)
        os.rename(new, place)
    finally:
        if os.path.exists(aside) and not os.path.exists(place):
            os.rename(aside, place)


def remove(spec: Spec) -> None:
    kernels = os.path.dirname(spec.folder)
    try:
        staging = tempfile.mkdtemp(prefix=".ipygpu-", dir=kernels)
        try:
            os.rename(spec.folder, os.path.join(staging, "old"))
        finally:
            shutil.rmtree(staging)
    except OSError as error:
        raise IpygpuError(f"The kernel {spec.name!r} can't be removed from {kernels} ({error.strerror}).") from None
    _remove_empty(kernels, _folders_made(spec))


def _folders_made(spec: Spec) -> int:
    made = spec.record.get("folders_made")
    return made if isinstance(made, int) else 0


def _missing_levels(folder: str) -> int:
    """How many folders must be made for `folder` to exist."""
    return 0 if os.path.exists(folder) else 1 + _missing_levels(os.path.dirname(folder) or os.curdir)


def _remove_empty(folder: str, levels: int) -> None:
    with suppress(OSError):
        for _ in range(levels):
            if os.path.isdir(folder):
                os.rmdir(folder)
            folder = os.path.dirname(folder)
