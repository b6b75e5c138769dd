"""The server's kernels: the process and notebook of each, and since when it has been busy or idle."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psutil

from ipygpu.monitor.cells import Activity, CellFollower
from ipygpu.monitor.samples import Owner


class Kernels:
    def __init__(self, manager: Any, sessions: Any) -> None:
        self._manager, self._sessions = manager, sessions
        self._followers: dict[str, CellFollower] = {}
        if hasattr(manager, "start_watching_activity"):
            self._follow_when_the_server_does()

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
        names = short_names({session["path"] for session in sessions if session["type"] == "notebook"})
        owners = {}
        for kernel_id in self._manager.list_kernel_ids():
            if pid := self.pid_of(kernel_id):
                session = by_kernel.get(kernel_id, {})
                path = session["path"] if session.get("type") == "notebook" else None
                name = names[path] if path else session.get("name") or f"kernel {kernel_id[:8]}"
                owners[pid] = Owner(name, path, kernel_id, *self._activity(kernel_id))
        return owners

    def _activity(self, kernel_id: str) -> Activity:
        if follower := self._followers.get(kernel_id):
            return follower.activity()
        return Activity(getattr(self._manager.get_kernel(kernel_id), "execution_state", None))

    def _follow_when_the_server_does(self) -> None:
        """These two calls are the only sign of a new kernel that comes before its first cell, or of its new ports."""
        start, stop = self._manager.start_watching_activity, self._manager.stop_watching_activity

        def start_watching(kernel_id: str) -> None:
            start(kernel_id)
            self._unfollow(kernel_id)
            with suppress(Exception):  # a kernel must start, even if it can't be followed
                self._followers[kernel_id] = CellFollower(self._manager.get_kernel(kernel_id))

        def stop_watching(kernel_id: str) -> None:
            self._unfollow(kernel_id)
            stop(kernel_id)

        self._manager.start_watching_activity, self._manager.stop_watching_activity = start_watching, stop_watching
        self._manager.observe(self._unfollow_the_dead, "last_kernel_activity")

    def _unfollow(self, kernel_id: str) -> None:
        if follower := self._followers.pop(kernel_id, None):
            with suppress(Exception):  # nor may its shutdown fail
                follower.close()

    def _unfollow_the_dead(self, _change: object) -> None:
        """The server drops a kernel that it could not restart, and does not stop watching it."""
        for kernel_id in [kernel_id for kernel_id in self._followers if kernel_id not in self._manager]:
            self._unfollow(kernel_id)


def short_names(paths: Collection[str]) -> dict[str, str]:
    """For each path, its shortest end that no other path has."""
    ends = {path: ["/".join(path.split("/")[-length:]) for length in range(1, path.count("/") + 2)] for path in paths}
    counts = Counter(end for own in ends.values() for end in own)
    return {path: next((end for end in own if counts[end] == 1), path) for path, own in ends.items()}
