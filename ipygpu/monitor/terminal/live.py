"""The live view: it redraws for each sample and resize, and gives the terminal back however it ends."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ipygpu.monitor.terminal import layout, screen
from ipygpu.monitor.terminal.feed import INTERVAL, Feed
from ipygpu.monitor.terminal.keyboard import Keyboard

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_OTHERS = ("SIGWINCH", "SIGTSTP", "SIGCONT")
_SPECIAL_KEY = re.compile(rb"\x1b(O.|\[[0-9;]*.)")  # F2, for one, ends in "Q"
_REDRAW_KEY = b"\x0c"


def show(feed: Feed) -> None:
    view = _View(feed)
    # SIGTTOU would stop a job that has just lost the terminal, before it has put the terminal's modes back.
    with _handling((*_ENDING, *_OTHERS), view.note_signal), _handling(("SIGTTOU",), None):
        try:
            view.run()
        except OSError:
            if not _has_hung_up():
                raise
        finally:
            view.give_back()
    if _has_hung_up():  # what could not be written would fail again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _has_hung_up() -> bool:
    return not os.isatty(sys.stdout.fileno())


@contextmanager
def _handling(names: tuple[str, ...], note: Callable[[str], None] | None) -> Iterator[None]:
    """With no `note`, they are ignored. So are those that the process was started to ignore, as by `nohup`."""
    numbers = {getattr(signal, name): name for name in names if hasattr(signal, name)}
    usual = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        if usual[number] != signal.SIG_IGN:
            signal.signal(number, (lambda number, _: note(numbers[number])) if note else signal.SIG_IGN)
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


class _View:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._screen = screen.Screen()
        self._keyboard = Keyboard()
        self._signals: list[str] = []
        self._has_terminal = False
        feed.on_sample = self._keyboard.wake

    def note_signal(self, name: str) -> None:
        """It is acted on between two drawings, so that none is cut in the middle of an escape code."""
        self._signals.append(name)
        self._keyboard.wake()

    def run(self) -> None:
        while True:
            while self._signals:
                name = self._signals.pop(0)
                if name in _ENDING:
                    return
                if name == "SIGTSTP":
                    self._suspend()
                elif name == "SIGCONT" and self._keyboard.is_in_foreground():
                    self._take_terminal()  # again, in case a SIGSTOP let the shell change it
                else:
                    self._screen.forget()
            sample = self._feed.latest()
            if self._keyboard.is_in_foreground():
                if not self._has_terminal:
                    self._take_terminal()
                self._draw(sample)
            # A sample ends the wait. When none comes, the view must still come to say so.
            keys = _SPECIAL_KEY.sub(b"", self._keyboard.wait(1.25 * INTERVAL if sample["fresh"] else INTERVAL / 2))
            if b"q" in keys.lower():
                return
            if _REDRAW_KEY in keys:
                self._screen.forget()

    def give_back(self) -> None:
        if self._has_terminal:
            self._has_terminal = False
            with suppress(OSError):
                self._screen.leave()
            self._keyboard.give_back()

    def _take_terminal(self) -> None:
        self._keyboard.take()
        if self._has_terminal:
            self._screen.leave()  # entering twice would lose the place of the shell's cursor
        self._has_terminal = True
        self._screen.enter()

    def _suspend(self) -> None:
        self.give_back()
        if sys.platform != "win32":
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)

    def _draw(self, sample: layout.Sample) -> None:
        feed, size = self._feed, screen.size()
        keys = "q quits" if self._keyboard.is_present else "Ctrl-C quits"
        window = layout.Window(size.columns, size.lines, sys.stdout.encoding)
        footer = layout.Footer(keys, feed.log_path, feed.log_problem)
        self._screen.draw(layout.fitted(sample, feed.history, window, footer), size)
