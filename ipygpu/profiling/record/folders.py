"""The folders that captures are written to."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

from ipygpu.display import words
from ipygpu.errors import IpygpuError

_LEAST_FREE_BYTES = 2**20
_CHOOSE_ANOTHER = "Choose another folder with --logdir"


def prepare(logdir: Path) -> None:
    try:
        logdir.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(logdir).free
    except OSError as error:
        raise _unusable(logdir, error) from None
    if free < _LEAST_FREE_BYTES:
        raise IpygpuError(f"The disk that holds {logdir} is full ({words.size(free)} free). {_CHOOSE_ANOTHER}.")


def create(logdir: Path) -> Path:
    """A new folder for one capture, named after the time."""
    prepare(logdir)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    folder, number = logdir / stamp, 1
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            number += 1
            folder = logdir / f"{stamp}_{number}"
        except OSError as error:
            raise _unusable(logdir, error) from None
        else:
            return folder


def is_disk_full(folder: Path) -> bool:
    return os.path.isdir(folder) and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES


def give_up(folder: Path, cause: Exception) -> IpygpuError:
    """Remove what was written of a capture, which would keep a full disk full, and say why."""
    reason = f"the disk is full. {_CHOOSE_ANOTHER}, or capture fewer steps." if is_disk_full(folder) else cause
    shutil.rmtree(folder, ignore_errors=True)
    return IpygpuError(f"The capture could not be written to {folder}: {reason}")


def _unusable(logdir: Path, error: OSError) -> IpygpuError:
    return IpygpuError(f"Captures can't be kept in {logdir}: {error.strerror}. {_CHOOSE_ANOTHER}.")
