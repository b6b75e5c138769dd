"""Helpers for the framework files."""

from __future__ import annotations

import os

from ipygpu.frameworks.base import history
from ipygpu.frameworks.base.memory import Setting


def value_in_force(framework: str, variable: str) -> str:
    """The value that the framework read or, if it has not looked yet, will read."""
    return _read_by(framework).get(variable, os.environ.get(variable)) or ""


def setting(framework: str, variable: str, value: str) -> Setting:
    is_late = variable in _read_by(framework)
    return Setting(variable, value, is_late, is_late and os.environ.get(variable, "").lower() == value.lower())


def _read_by(framework: str) -> dict[str, str | None]:
    progress = history.observe().get(framework)
    return progress.settings_read if progress else {}
