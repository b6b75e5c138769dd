"""`%gpumem PATH`: the peak in a saved memory snapshot, with no framework installed.

`files` reads the file's plain data, with `plain_pickle`. A framework turns that into histories, `older_weights` finds
the weights that were there before them, and `result` shows their peaks.
"""

from __future__ import annotations

import os
from pathlib import Path

from ipygpu import frameworks
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.allocations import History
from ipygpu.gpumem.snapshots import files
from ipygpu.gpumem.snapshots.result import Snapshot
from ipygpu.system import collector


def load(path: str | os.PathLike[str]) -> Snapshot:
    file = files.find(path)
    try:
        with collector.paused():  # it would go over the snapshot's objects again and again
            return Snapshot(file, _histories(file))
    except MemoryError:
        raise IpygpuError(f"There is too little memory to read {file}.") from None


def _histories(file: Path) -> list[History]:
    try:
        return _recognise(files.read(file))
    except ValueError as error:
        reason = str(error)
    # Raised out here, the error has no context that would keep the file's data for as long as IPython keeps it.
    raise IpygpuError(f"{file} {reason}.")


def _recognise(data: object) -> list[History]:
    for framework in frameworks.registered().values():
        reader = framework.allocations()
        try:
            histories = reader.read_snapshot(data) if reader else None
        except ValueError as error:
            raise ValueError(f"is a damaged memory snapshot: {error}") from None
        if histories is not None:
            return histories
    raise ValueError(f"has other data, and is {files.NOT_A_SNAPSHOT}")
