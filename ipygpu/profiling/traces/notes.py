"""What is known of a capture that its own file does not hold. It is saved beside that file."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ipygpu.system.files import read_text

FORMAT = 1
_FILE = "ipygpu.json"
Ending = Literal["steps", "seconds", "memory", "end", "error"]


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
    profiler_errors: tuple[str, ...] = ()
    """What the profiler logged about CUPTI, or why CUPTI would not load. Its key in the file is `complaints`."""

    def save(self, capture: Path) -> None:
        content = {"format": FORMAT, "capture": capture.name, **asdict(self)}
        content["complaints"] = content.pop("profiler_errors")
        capture.with_name(_FILE).write_text(json.dumps(content, indent=1), encoding="utf-8")


def _number(value: Any) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(value)
    return float(value)


def load(capture: Path) -> Notes | None:
    """A capture opens without its notes too, so damaged ones are passed over."""
    try:
        saved = json.loads(read_text(str(capture.with_name(_FILE))))
        if saved["capture"] != capture.name or saved["ended_by"] not in get_args(Ending):
            return None
        return Notes(
            framework=str(saved["framework"]),
            ended_by=saved["ended_by"],
            is_bounded=bool(saved["is_bounded"]),
            used_gpu=bool(saved["used_gpu"]),
            cores=None if saved["cores"] is None else _number(saved["cores"]),
            cores_used=None if saved["cores_used"] is None else _number(saved["cores_used"]),
            threads=tuple(map(_number, saved["threads"])),
            profiler_errors=tuple(map(str, saved["complaints"])),
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
