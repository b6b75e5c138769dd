"""When a server's kernel last began or ended a cell, from the messages that it publishes.

The server's own record would not do. A page that loads makes the kernel busy for a moment, and a widget's message makes
it idle in the middle of a cell.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any, NamedTuple


class Activity(NamedTuple):
    state: str | None
    since: float | None = None
    cell: int | None = None


class CellFollower:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._last: Activity | None = None
        self._request: str | None = None
        self._pid: int | None = None
        self._stream = kernel.connect_iopub()
        self._stream.on_recv(self._received, copy=False)

    def activity(self) -> Activity:
        state = getattr(self._kernel, "execution_state", None)
        if self._last is None or self._pid != self._present_pid() or state not in ("idle", "busy"):
            return Activity(state)
        # Work that is no cell, such as a button's callback, is no reason to call the kernel idle.
        return Activity(state) if (self._last.state, state) == ("idle", "busy") else self._last

    def close(self) -> None:
        self._stream.close()

    def _present_pid(self) -> int | None:
        """It changes with a restart, which a kernel that crashed does not announce."""
        return getattr(getattr(self._kernel, "provisioner", None), "pid", None)

    def _received(self, frames: list[Any]) -> None:
        with suppress(ValueError, LookupError, TypeError):  # any program can be a kernel
            session = self._kernel.session
            _signature, header, parent, _metadata, content, *_buffers = session.feed_identities(frames, copy=False)[1]
            kind = session.unpack(header.bytes)["msg_type"]
            if kind in ("execute_input", "status"):
                self._note(kind, session.unpack(parent.bytes)["msg_id"], session.unpack(content.bytes))

    def _note(self, kind: str, request: str, content: dict[str, Any]) -> None:
        # A silent request, such as an extension's, has no `execute_input`.
        if kind == "execute_input" and content["code"]:
            self._request, self._pid = request, self._present_pid()
            self._last = Activity("busy", time.time(), int(content["execution_count"]))
        elif kind == "status" and request == self._request and content["execution_state"] == "idle":
            self._last = Activity("idle", time.time())
