"""Telling the user's own code from that of libraries."""

from __future__ import annotations

import os

_INSTALLED = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.normcase(os.path.dirname(os.__file__) + os.sep)


def is_users_file(file: str) -> bool:
    """Whether code with this file name is in a cell or a file of the user's, and not in an installed package."""
    path = os.path.normcase(file)
    return _INSTALLED.isdisjoint(path.split(os.sep)) and not path.startswith((_STANDARD_LIBRARY, "<frozen"))
