"""Standard output as a terminal: what it can do, and drawing on it with rich."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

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
    if not sys.stdout.isatty() or _is_dumb():
        print("\n".join("".join(text for text, _ in line) for line in lines), flush=True)
        return
    from rich.segment import Segment, Segments
    from rich.style import Style

    pieces = (piece for line in lines for piece in [*line, ("\n", "")])
    _console().print(Segments([Segment(text, Style.parse(style)) for text, style in pieces]), crop=False, end="")


def _console() -> Console:
    from rich.console import Console

    return Console(force_terminal=True)


def _trimmed(line: Line) -> Line:
    line = [piece for piece in line if piece[0]]
    while line and line[-1][0].isspace():
        line.pop()
    return [*line[:-1], (line[-1][0].rstrip(), line[-1][1])] if line else []


class Screen:
    """The whole window. It sends only what has changed, which matters over ssh."""

    def __init__(self) -> None:
        self._console = _console()
        self._shown: list[Line] = []
        self._size: os.terminal_size | None = None

    def enter(self) -> None:
        self.forget()
        self._send(_ENTER)

    def leave(self) -> None:
        # A terminal that has no second screen keeps the picture, so the prompt must go below it.
        self._send(f"\x1b[{size().lines};1H{_CLEAR_REST_OF_LINE}{_LEAVE}")

    def forget(self) -> None:
        """The next drawing starts afresh."""
        self._size = None

    def draw(self, lines: list[Line], window: os.terminal_size) -> None:
        lines = [_trimmed(line) for line in lines]
        changes = []
        if window != self._size:
            self._size, self._shown = window, [[] for _ in lines]
            changes.append(_CLEAR)
        for row, (old, new) in enumerate(zip(self._shown, lines, strict=True)):
            if old != new:
                kept, column = _unchanged_start(old, new)
                # Cleared first: after a character in the last column, clearing would take that character too.
                changes.append(f"\x1b[{row + 1};{column + 1}H{_CLEAR_REST_OF_LINE}{self._styled(new[kept:])}")
        self._shown = lines
        self._send("".join(changes))

    def _styled(self, line: Line) -> str:
        from rich.segment import Segment, Segments
        from rich.style import Style

        with self._console.capture() as capture:
            segments = [Segment(text, Style.parse(style)) for text, style in line]
            self._console.print(Segments(segments), crop=False, end="")
        return capture.get()

    def _send(self, text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()


def _unchanged_start(old: Line, new: Line) -> tuple[int, int]:
    """How many pieces can stay, and their width. Terminals disagree on wide characters, so none is counted past."""
    from rich.cells import cell_len

    kept = column = 0
    for before, after in zip(old, new, strict=False):
        if before != after or cell_len(after[0]) != len(after[0]):
            break
        kept, column = kept + 1, column + len(after[0])
    return kept, column
