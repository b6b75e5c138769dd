"""What is known of a capture that its own file does not hold. It is saved beside that file."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ipygpu.system.files import read_text

FORMAT = 1
_FILE = "ipygpu.json"
Ending = Literal["steps", "seconds", "end", "error"]


@dataclass(frozen=True)
class Notes:
    framework: str
    ended_by: Ending = "end"
    is_bounded: bool = True
    used_gpu: bool = False
    cores: float | None = None
    """How many the process may use."""
    cores_used: float | None = None
    threads: tuple[float, ...] = ()
    """The share of the time for which each of the busiest threads and child processes ran."""
    complaints: tuple[str, ...] = ()
    """What the profiler logged about CUPTI."""

    def save(self, capture: Path) -> None:
        content = {"format": FORMAT, "capture": capture.name, **asdict(self)}
        capture.with_name(_FILE).write_text(json.dumps(content, indent=1), encoding="utf-8")


def _number(value: Any) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(value)
    return float(value)


def beside(capture: Path) -> Notes | None:
    """A capture opens without its notes too, so damaged ones are passed over."""
    try:
        saved = json.loads(read_text(str(capture.with_name(_FILE))))
        if saved["capture"] != capture.name or saved["ended_by"] not in ("steps", "seconds", "end", "error"):
            return None
        cores, used = (None if saved[key] is None else _number(saved[key]) for key in ("cores", "cores_used"))
        flags = bool(saved["is_bounded"]), bool(saved["used_gpu"])
        threads = tuple(map(_number, saved["threads"]))
        return Notes(
            str(saved["framework"]),
            saved["ended_by"],
            *flags,
            cores,
            used,
            threads,
            tuple(map(str, saved["complaints"])),
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
