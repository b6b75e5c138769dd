"""A real pseudo-terminal, and an emulator that shows what a user would see in it."""

import html
import os
import select
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress

WATCH = (sys.executable, "-m", "ipygpu", "watch")
_SECOND_SCREEN = 1049 << 5  # pyte keeps a private mode shifted
# `setsid` and TIOCSCTTY are what a terminal's own launcher does. `preexec_fn` is not safe beside threads.
_LAUNCH = (
    "import fcntl, os, signal, sys, termios; os.setsid(); fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "signal.signal(signal.SIGHUP, signal.SIG_DFL); signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
_THEMES = {"light": ("#ffffff", "#1f2328", "#767b82"), "dark": ("#16181d", "#dcdfe4", "#8b9099")}


def _emulator(columns, rows):
    import pyte

    class Screen(pyte.Screen):
        """pyte has no second screen, and no faint text. Its italics, which ipygpu never uses, stand for faint."""

        first_screen = None

        def set_mode(self, *modes, private=False):
            if private and 1049 in modes and self.first_screen is None:
                self.first_screen = {y: dict(row) for y, row in self.buffer.items()}, self.cursor.x, self.cursor.y
                self.erase_in_display(2)
            super().set_mode(*modes, private=private)

        def reset_mode(self, *modes, private=False):
            if private and 1049 in modes and self.first_screen is not None:
                (kept, self.cursor.x, self.cursor.y), self.first_screen = self.first_screen, None
                self.buffer.clear()
                for y, row in kept.items():
                    self.buffer[y].update(row)
            super().reset_mode(*modes, private=private)

        def select_graphic_rendition(self, *codes, private=False):
            super().select_graphic_rendition(*((3, *codes[1:]) if codes[:1] == (2,) else codes))

    screen = Screen(columns, rows)
    return screen, pyte.ByteStream(screen)


class Terminal:
    def __init__(self, lab, *argv, columns=80, rows=24, **variables):
        import pty
        import termios

        self.screen, self._stream = _emulator(columns, rows)
        self.received = b""
        self._lock = threading.Lock()
        self._is_open = True
        self._ours, self._theirs = pty.openpty()
        self.resize(columns, rows)
        self._first_modes = termios.tcgetattr(self._theirs)
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LAUNCH, *map(str, argv)],
            env=lab.variables(**{"TERM": "xterm-256color", **variables}),
            cwd=lab.work,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        lab.on_close(self.close)

    def _read(self):
        while self._is_open:
            select.select([self._ours], [], [], 0.05)
            self._drain()

    def _drain(self):
        with self._lock:
            while self._is_open and select.select([self._ours], [], [], 0)[0]:
                data = os.read(self._ours, 65536)
                self.received += data
                self._stream.feed(data)

    @property
    def text(self):
        with self._lock:
            rows = (self.screen.buffer[y] for y in range(self.screen.lines))
            return "\n".join("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows)

    def shows(self, *wanted, without=(), seconds=60):
        """The screen's text, once it has all of these. The limit only keeps a failure from hanging."""
        deadline = time.monotonic() + seconds
        while True:
            text = self.text
            if all(part in text for part in wanted) and not any(part in text for part in without):
                return text
            assert time.monotonic() < deadline, f"wanted {wanted} without {without}, and the screen has:\n{text}"
            time.sleep(0.02)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def resize(self, columns, rows):
        import fcntl
        import termios

        with self._lock:
            self.screen.resize(rows, columns)
            fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def status(self):
        """Waits for the program to end, and for all that it wrote."""
        status = self.process.wait(60)
        self._drain()
        return status

    @property
    def has_usual_screen(self):
        from pyte import modes

        with self._lock:
            mode = self.screen.mode
            return _SECOND_SCREEN not in mode and modes.DECAWM in mode and not self.screen.cursor.hidden

    @property
    def is_as_it_was(self):
        import termios

        return self.has_usual_screen and termios.tcgetattr(self._theirs) == self._first_modes

    def hang_up(self):
        """As when the window is closed, or the connection drops."""
        if self._is_open:
            self._is_open = False
            self._reader.join()
            os.close(self._ours)
            os.close(self._theirs)

    def close(self):
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)  # a shell passes the hang-up on to its jobs
        self.process.kill()
        self.process.wait()

    def picture(self, page, path, theme):
        """Save the screen as a PNG, by way of a Playwright page."""
        background, plain, faint = _THEMES[theme]

        def cell(character):
            colour = faint if character.italics else plain if character.fg == "default" else character.fg
            colour = f"#{colour}" if len(colour) == 6 and colour != "yellow" else colour
            weight = "bold" if character.bold else "normal"
            return f'<i style="color:{colour};font-weight:{weight}">{html.escape(character.data)}</i>'

        with self._lock:
            rows = [[self.screen.buffer[y][x] for x in range(self.screen.columns)] for y in range(self.screen.lines)]
        page.set_content(
            "<style>i{display:inline-block;width:9px;font-style:normal;white-space:pre}div{height:18px}</style>"
            "<style>main{display:inline-block;padding:12px;font:15px/18px 'DejaVu Sans Mono',monospace}</style>"
            f'<main style="background:{background}">' + "".join(f"<div>{''.join(map(cell, row))}</div>" for row in rows)
        )
        page.locator("main").screenshot(path=path)
