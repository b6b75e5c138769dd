"""The environment variables that a framework reads only once, so that changing them later has no effect."""

from __future__ import annotations

import os

from ipygpu.frameworks.base import history
from ipygpu.frameworks.base.memory import Setting


def value_in_force(framework: str, variable: str) -> str:
    """The value that the framework read or, if it has not looked yet, will read."""
    return _read_by(framework).get(variable, os.environ.get(variable)) or ""


def advised_setting(framework: str, variable: str, value: str) -> Setting:
    """The setting, with whether it is too late to make it in this process."""
    is_late = variable in _read_by(framework)
    is_set_now = os.environ.get(variable, "").lower() == value.lower()
    return Setting(variable, value, is_late, was_missed=is_late and is_set_now)


def _read_by(framework: str) -> dict[str, str | None]:
    progress = history.observe().get(framework)
    return progress.settings_read if progress else {}
