"""Scripts that run inside the interpreter being checked: standard library only, Python 3.8 or later.

Each prints its answer as JSON lines after a mark, so that start-up noise does no harm.
"""

from __future__ import annotations

import os


def script(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{name}.py")
