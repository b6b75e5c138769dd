"""Telling the user's own code from that of libraries."""

from __future__ import annotations

import inspect
import os
from types import CodeType

_INSTALLED = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.normcase(os.path.dirname(os.__file__) + os.sep)


def is_users_file(file: str) -> bool:
    """Whether code with this file name is in a cell or a file of the user's, and not in an installed package."""
    path = os.path.normcase(file)
    return _INSTALLED.isdisjoint(path.split(os.sep)) and not path.startswith((_STANDARD_LIBRARY, "<frozen"))


def is_library_wrapper(code: CodeType) -> bool:
    """Whether it is a library's function that takes `*args` and `**kwargs` to pass them on, as a decorator does."""
    both = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code.co_flags & both == both and code.co_argcount <= 1 and not is_users_file(code.co_filename)
