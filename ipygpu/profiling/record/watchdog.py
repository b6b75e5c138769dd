"""A thread that ends a capture when its time or its memory runs out, with or without step marks."""

from __future__ import annotations

import _thread
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from ipygpu.profiling.record.growth import Growth
from ipygpu.profiling.record.snapshot import Snapshot
from ipygpu.profiling.traces.notes import Ending

_POLL_SECONDS = 0.01
_RETRY_SECONDS = 0.001


class OnMainThread:
    """Runs a function on the main thread, between two of its Python instructions. No real signal is sent."""

    _SIGNAL = getattr(signal, "SIGURG", None) or signal.SIGILL  # ones that programs seldom handle

    def __init__(self, function: Callable[[FrameType], None]) -> None:
        self._is_running = False
        self.calls = 0

        def handle(_: int, frame: FrameType | None) -> None:
            if frame and not self._is_running:
                self._is_running = True
                self.calls += 1
                try:
                    function(frame)
                finally:
                    self._is_running = False

        self._handle = handle
        self._usual = signal.getsignal(self._SIGNAL)
        if threading.current_thread() is threading.main_thread() and self._usual in (signal.SIG_DFL, signal.SIG_IGN):
            signal.signal(self._SIGNAL, handle)

    @property
    def is_possible(self) -> bool:
        return signal.getsignal(self._SIGNAL) is self._handle

    def request(self) -> None:
        if self.is_possible and not self._is_running:
            _thread.interrupt_main(self._SIGNAL)

    def close(self) -> None:
        if self.is_possible:
            signal.signal(self._SIGNAL, self._usual)


class Watchdog:
    def __init__(
        self,
        stop: Callable[[Ending], None],
        records_little: Callable[[], bool],
        can_stop_in: Callable[[FrameType], bool] | None,
        tolerance: float,
    ) -> None:
        """With `can_stop_in`, `stop` is called on the thread that makes this, and only where that holds."""
        self._stop, self._records_little, self._can_stop_in = stop, records_little, can_stop_in
        self._target, self.growth = threading.get_ident(), Growth(tolerance)
        self._on_main = OnMainThread(self._stop_here) if can_stop_in else None
        self._closed = threading.Event()
        self.deadline: float | None = None
        self.most_bytes: float | None = None

    @property
    def can_stop(self) -> bool:
        return self._on_main is None or self._on_main.is_possible

    def start(self) -> None:
        threading.Thread(target=self._run, name="ipygpu-capture", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._on_main:
            self._on_main.close()

    def _run(self) -> None:
        while not self._closed.wait(_RETRY_SECONDS if self.reason and self.can_stop else _POLL_SECONDS):
            self.growth.update(records_little=self._records_little())
            if not (reason := self.reason):
                continue
            if self._on_main is None:
                self._stop(reason)
            elif self._is_good_moment():
                self._on_main.request()

    @property
    def reason(self) -> Ending | None:
        """The bound that has been reached."""
        if self.most_bytes is not None and self.growth.held > self.most_bytes:
            return "memory"
        deadline = self.deadline
        return "seconds" if deadline is not None and time.monotonic() > deadline else None

    def position(self) -> object:
        """It differs from the last answer if the cell's thread has run any Python since."""
        instruction = Snapshot.now().position(self._target)
        if self._on_main is None:
            return instruction
        calls = self._on_main.calls  # a tight loop is nearly always seen at the same instruction
        self._on_main.request()
        return instruction, calls

    def _is_good_moment(self) -> bool:
        frame = Snapshot.now().tops.get(self._target)
        return bool(frame and self._can_stop_in and self._can_stop_in(frame))

    def _stop_here(self, frame: FrameType) -> None:
        reason = self.reason
        if reason and self._can_stop_in and self._can_stop_in(frame):  # the thread has moved on since it was seen
            self._stop(reason)
