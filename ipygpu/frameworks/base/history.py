"""Notes when each framework in this process is imported and starts, which it keeps no record of."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from ipygpu.doctor import FRAMEWORK_NAMES

if TYPE_CHECKING:
    from ipygpu.facts import Progress

preloaded: list[str] = []
_last_absent: dict[str, float] = {}
_first_present: dict[str, float] = {}
_maybe_read: dict[str, str | None] = {}
_settings_read: dict[str, dict[str, str | None]] = {}


def observe() -> dict[str, Progress]:
    """Runs after every cell, so it imports nothing until a framework is there."""
    now = time.time()
    seen = {}
    for name in FRAMEWORK_NAMES:
        if name in sys.modules:
            seen[name] = _progress(name, now)
        else:
            _last_absent[name] = now
    return seen


def _progress(name: str, now: float) -> Progress:
    from ipygpu.doctor.frameworks import FRAMEWORKS
    from ipygpu.nvidia.catalog import NO_DEVICES, READ_ONCE

    progress = FRAMEWORKS[name].progress()
    read = _settings_read.setdefault(name, {})
    for variable, (reader, stage) in READ_ONCE.items():
        if reader in (None, name) and progress.reached(stage):
            read.setdefault(variable, os.environ.get(variable))
    # PyTorch keeps no sign of a listing that found nothing, so a value that hid everything may have been read.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    is_unsure = name == "torch" and progress.stage == "imported"
    if is_unsure and visible in NO_DEVICES:
        _maybe_read["CUDA_VISIBLE_DEVICES"] = visible
    return replace(
        progress,
        settings_read=dict(_maybe_read if is_unsure else read),
        imported_after=_last_absent.get(name),
        imported_before=_first_present.setdefault(name, now),
    )
