"""Concurrent work that can't keep the interpreter from exiting."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def spawn(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. An executor would be joined at exit, even if stuck on a dead mount."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - raised again for whoever reads the future
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="ipygpu-task").start()
    return future
