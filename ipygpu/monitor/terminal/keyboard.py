"""Keys as they are pressed, on Unix and on Windows, and a wait that a key or another thread can end."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import msvcrt
    import time

    class Keyboard:
        """A console's keys need no set-up, but they can't be waited for, and nor can a resize."""

        def __init__(self) -> None:
            self.is_present = sys.stdin is not None and sys.stdin.isatty()
            self._is_woken = False

        def is_in_foreground(self) -> bool:
            return True

        def take(self) -> None:
            pass

        def give_back(self) -> None:
            pass

        def wake(self) -> None:
            self._is_woken = True

        def wait(self, seconds: float) -> bytes:
            deadline, size = time.monotonic() + seconds, os.get_terminal_size()
            while not self._is_woken and time.monotonic() < deadline and os.get_terminal_size() == size:
                if self.is_present and msvcrt.kbhit():
                    key = msvcrt.getch()
                    if key not in (b"\x00", b"\xe0"):
                        return key
                    msvcrt.getch()  # the second half of a special key, which for Page Down is "Q"
                time.sleep(0.05)
            self._is_woken = False
            return b""

else:
    import select
    import termios
    import tty

    class Keyboard:
        def __init__(self) -> None:
            self.is_present = os.isatty(0)
            self._usual_modes: list[Any] | None = None
            self._woken, self._waker = os.pipe()
            os.set_blocking(self._waker, False)

        def is_in_foreground(self) -> bool:
            """A job in the background must leave the terminal to the shell."""
            try:
                return os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()
            except OSError:  # this terminal does not control the process
                return True

        def take(self) -> None:
            """Keys then arrive at once, and are not echoed."""
            if self.is_present:
                with suppress(termios.error):
                    self._usual_modes = self._usual_modes or termios.tcgetattr(0)
                    tty.setcbreak(0, termios.TCSANOW)

        def give_back(self) -> None:
            modes, self._usual_modes = self._usual_modes, None
            if modes:
                with suppress(termios.error):  # the terminal may be gone
                    termios.tcsetattr(0, termios.TCSANOW, modes)

        def wake(self) -> None:
            """It is safe in a signal's handler."""
            with suppress(BlockingIOError):
                os.write(self._waker, b".")

        def wait(self, seconds: float) -> bytes:
            """The keys that were pressed, if any."""
            sources = [self._woken, 0] if self.is_present and self._usual_modes else [self._woken]
            ready = select.select(sources, [], [], seconds)[0]
            if self._woken in ready:
                os.read(self._woken, 1024)
            if 0 not in ready:
                return b""
            keys = os.read(0, 1024)
            self.is_present = bool(keys)  # or a terminal that has hung up would be ready for ever
            return keys
