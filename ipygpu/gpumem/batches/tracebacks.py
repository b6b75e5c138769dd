"""Keeps a step's error from holding the step's tensors."""

from __future__ import annotations

import ast
import functools
import sys
from types import CodeType, FunctionType, TracebackType

from ipygpu.system import exceptions


def detach(error: BaseException, outer: BaseException | None) -> None:
    """Cut off the error that the caller was already handling, which says nothing about the step."""
    for link in exceptions.chain(error):
        if outer is not None and link.__context__ is outer:
            link.__context__ = None


def empty_frames(error: BaseException) -> None:
    """The traceback still shows every line. Clearing its frames is not enough, because they keep their closures."""
    links = [error]
    for link in links:
        earlier = (link.__cause__, link.__context__, *exceptions.chain(link))
        links += {
            id(other): other for other in earlier if other and not any(other is known for known in links)
        }.values()
        link.__traceback__ = _without_variables(link.__traceback__)


def from_the_step(traceback: TracebackType | None) -> TracebackType | None:
    """Without the search's own frames, if the error came from the step."""
    rest = traceback
    while rest and rest.tb_frame.f_globals.get("__package__") == __package__:
        rest = rest.tb_next
    return rest or traceback


def _without_variables(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        entries.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next
    for frame, line in reversed(entries):
        real = frame.f_code
        code = _blank_code().replace(co_filename=real.co_filename, co_name=real.co_name, co_firstlineno=line or 1)
        if sys.version_info >= (3, 11):
            code = code.replace(co_qualname=real.co_qualname)
        blank = FunctionType(code, frame.f_globals)()
        next(blank)
        traceback = TracebackType(traceback, blank.gi_frame, blank.gi_frame.f_lasti, line or 1)
    return traceback


@functools.cache
def _blank_code() -> CodeType:
    """A generator, whose frame leads to no caller. It has one line, and no columns for a traceback to underline."""
    tree = ast.parse("def blank(): yield")
    for node in ast.walk(tree):
        vars(node).update(col_offset=-1, end_col_offset=-1)
    return next(code for code in compile(tree, "", "exec").co_consts if isinstance(code, CodeType))
