"""The server's sampler, with each process matched to its notebook. Every client gets the same prepared answer."""

from __future__ import annotations

import asyncio
import json
import math
import time
from typing import Any

from ipygpu.monitor import samples
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.samples import Owner, Sample

_LEASE_SECONDS = 70.0  # longer than the slowest setting of the sidebar
_FIRST_SAMPLE_SECONDS = 1.0
_CHART_POINTS = 120


class Service:
    def __init__(self, kernels: Any, sessions: Any, *, demo: bool, interval: float) -> None:
        self.sampler = Sampler(demo=demo, interval=interval)
        self._kernels, self._sessions = kernels, sessions
        self._prepared: tuple[Sample | None, str] = None, ""
        self._histories: dict[int, tuple[float, str]] = {}
        self._busy_since: dict[str, float] = {}

    def pid_of(self, kernel_id: str) -> int | None:
        provisioner = getattr(self._kernels.get_kernel(kernel_id), "provisioner", None)
        return getattr(provisioner, "pid", None) or None

    async def sample(self, *, passive: bool) -> str:
        """A passive request takes one sample, and does not wake a suspended GPU for it."""
        sampler = self.sampler
        was_active = sampler.is_active
        if not passive:
            sampler.keep_sampling(_LEASE_SECONDS)
        elif not sampler.is_fresh:
            sampler.glance()
        deadline = time.monotonic() + _FIRST_SAMPLE_SECONDS
        while not (was_active or sampler.is_fresh) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        sample = sampler.latest()
        if sample is not self._prepared[0]:
            self._prepared = sample, json.dumps(samples.to_dict(sample, await self._owners()))
        # The age lets a client ask just after the next sample, whatever its own clock says.
        return f'{{"age": {max(0, time.time() - sample.time):.3f}, {self._prepared[1][1:]}'

    def history(self, seconds: int) -> str:
        now, step = time.time(), math.ceil(seconds / _CHART_POINTS)
        self._histories = {span: entry for span, entry in self._histories.items() if entry[0] > now}
        if seconds not in self._histories:
            self._histories[seconds] = now + min(step, 5), json.dumps(self.sampler.history.to_dict(now - seconds, step))
        return self._histories[seconds][1]

    async def _owners(self) -> dict[int, Owner]:
        # From the sessions, since JPY_SESSION_NAME is stale after a rename. A notebook outranks a console on it.
        sessions = sorted(await self._sessions.list_sessions(), key=lambda session: session["type"] == "notebook")
        by_kernel = {session["kernel"]["id"]: session for session in sessions}
        owners, busy_since = {}, {}
        for kernel_id in list(self._kernels.list_kernel_ids()):
            kernel, session = self._kernels.get_kernel(kernel_id), by_kernel.get(kernel_id, {})
            state, last = getattr(kernel, "execution_state", None), getattr(kernel, "last_activity", None)
            since = last.timestamp() if last else time.time()
            if state == "busy":  # its output moves last_activity
                since = busy_since[kernel_id] = self._busy_since.get(kernel_id, since)
            path = session["path"] if session.get("type") == "notebook" else None
            name = path.rpartition("/")[2] if path else session.get("name") or f"kernel {kernel_id[:8]}"
            if pid := self.pid_of(kernel_id):
                owners[pid] = Owner(name, path, kernel_id, state, since)
        self._busy_since = busy_since
        return owners
