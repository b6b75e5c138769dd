"""Times and paths, as the pages and the JSON give them."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ipygpu.profiling.traces import cell


def milliseconds(nanoseconds: float | None) -> float | None:
    return None if nanoseconds is None else round(float(nanoseconds) / 1e6, 6)


def when(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S %z").strip()


def where(capture: Path) -> str:
    """A short path that opens this capture again. Each of ipygpu's own has a folder to itself."""
    path = capture
    if capture.name == cell.FILE:
        path = capture.parent
    elif capture.parts[-4:-2] == ("plugins", "profile") and capture.with_name(cell.FILE).exists():
        path = capture.parents[3]
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return str(path)
