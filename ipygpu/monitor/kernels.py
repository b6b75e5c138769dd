"""The server's kernels: the process and notebook of each, and since when it has been busy or idle."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import psutil

from ipygpu.monitor.samples import Owner


class Kernels:
    def __init__(self, manager: Any, sessions: Any) -> None:
        self._manager, self._sessions = manager, sessions
        self._since: WeakKeyDictionary[Any, float | None] = WeakKeyDictionary()
        # This changes just before a kernel's state does, so its first cell is seen with no sidebar open.
        manager.observe(self._follow_new_kernels, "last_kernel_activity")

    def pid_of(self, kernel_id: str) -> int | None:
        """None unless it is the server's child: a remote provisioner's PID means something else on this machine."""
        pid = getattr(getattr(self._manager.get_kernel(kernel_id), "provisioner", None), "pid", None)
        with suppress(psutil.Error):
            if isinstance(pid, int) and pid > 0 and psutil.Process(pid).ppid() == os.getpid():
                return pid
        return None

    async def owners(self) -> dict[int, Owner]:
        # From the sessions, since JPY_SESSION_NAME is stale after a rename. A notebook outranks a console on it.
        sessions = sorted(await self._sessions.list_sessions(), key=lambda session: session["type"] == "notebook")
        by_kernel = {session["kernel"]["id"]: session for session in sessions}
        owners = {}
        for kernel_id in self._manager.list_kernel_ids():
            if pid := self.pid_of(kernel_id):
                kernel, session = self._manager.get_kernel(kernel_id), by_kernel.get(kernel_id, {})
                path = session["path"] if session.get("type") == "notebook" else None
                name = path.rpartition("/")[2] if path else session.get("name") or f"kernel {kernel_id[:8]}"
                state = getattr(kernel, "execution_state", None)
                owners[pid] = Owner(name, path, kernel_id, state, self._since.get(kernel))
        return owners

    def _follow_new_kernels(self, _change: object) -> None:
        # A kernel's own `last_activity` would not do: each line of output moves it.
        for kernel in map(self._manager.get_kernel, self._manager.list_kernel_ids()):
            if kernel not in self._since:
                self._since[kernel] = None
                kernel.observe(self._state_changed, "execution_state")

    def _state_changed(self, change: Any) -> None:
        self._since[change.owner] = time.time()
