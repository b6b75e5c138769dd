"""Standard output as a terminal: what it can do, and drawing on it with rich."""

from __future__ import annotations

import functools
import io
import itertools
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ipygpu.monitor.terminal.lines import Line

_USUAL_SIZE = os.terminal_size((80, 24))
_WIDTH_IN_A_PIPE = 100
# The second screen, no cursor, and no wrapping, in case the terminal draws some character wider than rich expects.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
_CLEAR, _CLEAR_REST_OF_LINE = "\x1b[2J", "\x1b[K"
_VIRTUAL_TERMINAL_PROCESSING = 0x4


def obstacle() -> str | None:
    """Why the output can't be redrawn, if it can't."""
    # ipykernel sets both of these, and runs `!command` in a pseudo-terminal whose output goes to the cell.
    if (os.environ.get("TERM"), os.environ.get("GIT_PAGER")) == ("xterm-color", "cat"):
        return "For a live view in a notebook, run %load_ext ipygpu and then %gpuwatch."
    if not sys.stdout.isatty():
        return "The live view needs a terminal: over ssh, use `ssh -t`. Scripts can use --once or --json."
    if _is_dumb() or not _enable_escape_codes():
        return "The live view needs a terminal that can move its cursor."
    return None


def _is_dumb() -> bool:
    return os.environ.get("TERM", "").lower() in ("dumb", "unknown")


def _enable_escape_codes() -> bool:
    """Windows' own console obeys them only when asked to, and before Windows 10 not at all."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        kernel32, mode = ctypes.WinDLL("kernel32"), ctypes.c_ulong()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(sys.stdout.fileno()))
        if not kernel32.GetConsoleMode(handle, ctypes.byref(mode)):
            return False
        return bool(kernel32.SetConsoleMode(handle, mode.value | _VIRTUAL_TERMINAL_PROCESSING))
    return True


def size() -> os.terminal_size:
    """From the terminal itself, because COLUMNS and LINES do not follow a resize."""
    with suppress(OSError, ValueError):
        found = os.get_terminal_size(sys.stdout.fileno())
        if found.columns and found.lines:
            return found
    return _USUAL_SIZE


def width_for_printing() -> int:
    return size().columns if sys.stdout.isatty() else _WIDTH_IN_A_PIPE


def print_lines(lines: list[Line]) -> None:
    lines = [_trimmed(line) for line in lines]
    if sys.stdout.isatty() and not _is_dumb() and _enable_escape_codes():
        print("\n".join(map(_styled, lines)), flush=True)
    else:
        print("\n".join("".join(text for text, _ in line) for line in lines), flush=True)


def _styled(line: Line) -> str:
    return "".join(text.join(_codes(style)) for text, style in line)


@functools.cache
def _codes(style: str) -> tuple[str, str]:
    """What turns a style on and off. rich fits its colour to the terminal, and obeys NO_COLOR."""
    from rich.console import Console

    output = io.StringIO()
    Console(file=output, force_terminal=True, legacy_windows=False, width=80).print("|", style=style or None, end="")
    before, _, after = output.getvalue().partition("|")
    return before, after


def _trimmed(line: Line) -> Line:
    line = [piece for piece in line if piece[0]]
    while line and line[-1][0].isspace():
        line.pop()
    return [*line[:-1], (line[-1][0].rstrip(), line[-1][1])] if line else []


class Screen:
    """The whole window. It sends only what has changed, which matters over ssh."""

    def __init__(self) -> None:
        self._shown: list[Line] = []
        self._size: os.terminal_size | None = None

    def enter(self) -> None:
        self.forget()
        _send(_ENTER)

    def leave(self) -> None:
        # A terminal that has no second screen keeps the picture, so the prompt must go below it.
        _send(f"{_move_to(size().lines - 1, 0)}{_CLEAR_REST_OF_LINE}{_LEAVE}")

    def forget(self) -> None:
        """The next drawing starts afresh."""
        self._size = None

    def draw(self, lines: list[Line], window: os.terminal_size) -> None:
        start = ""
        if window != self._size:
            self._size, self._shown, start = window, [[] for _ in lines], _CLEAR
        rows = enumerate(zip(self._shown, lines, strict=True))
        changes = [_change(row, _trimmed(old), _trimmed(new)) for row, (old, new) in rows if old != new]
        self._shown = lines
        _send(start + "".join(changes))


def _send(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _move_to(row: int, column: int) -> str:
    return f"\x1b[{row + 1};{column + 1}H"


def _change(row: int, old: Line, new: Line) -> str:
    """What turns one line into the other."""
    if not all(text.isascii() or _is_narrow(text) for text, _ in [*old, *new]):
        # Terminals disagree on the width of some characters, so no column is counted past one.
        return _move_to(row, 0) + _CLEAR_REST_OF_LINE + _styled(new)
    before, after = ([(letter, style) for text, style in line for letter in text] for line in (old, new))
    changed = [column for column, cell in enumerate(after) if before[column : column + 1] != [cell]]
    codes = _move_to(row, len(after)) + _CLEAR_REST_OF_LINE if len(after) < len(before) else ""
    if changed:
        runs = itertools.groupby(after[changed[0] : changed[-1] + 1], key=lambda cell: cell[1])
        pieces = [("".join(letter for letter, _ in cells), style) for style, cells in runs]
        codes += _move_to(row, changed[0]) + _styled(pieces)
    return codes


def _is_narrow(text: str) -> bool:
    from rich.cells import cell_len

    return all(cell_len(letter) == 1 for letter in set(text))
