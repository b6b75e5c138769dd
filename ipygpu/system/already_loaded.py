"""A shared library that this process has already loaded."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress


def already_loaded(on_linux: str, on_windows: str) -> ctypes.CDLL | None:
    """It never loads the library."""
    with suppress(OSError):
        if sys.platform != "win32":
            return ctypes.CDLL(on_linux, os.RTLD_NOLOAD)
        if ctypes.windll.kernel32.GetModuleHandleW(on_windows):
            return ctypes.WinDLL(on_windows)
    return None
