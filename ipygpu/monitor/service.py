"""The server's sampler, with each process matched to its notebook. Every client gets the same prepared answer."""

from __future__ import annotations

import asyncio
import json
import math
import time
from typing import Any, NamedTuple

from ipygpu.monitor import samples
from ipygpu.monitor.kernels import Kernels
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.samples import Sample
from ipygpu.system import kernel_processes

_KEEP_SAMPLING_SECONDS = 70.0  # longer than the slowest setting of the sidebar
_FIRST_SAMPLE_SECONDS = 1.0
_CHART_POINTS = 120


class _KeptHistory(NamedTuple):
    json: str
    expires: float


class Service:
    def __init__(self, kernels: Kernels, *, demo: bool, interval: float) -> None:
        self.sampler = Sampler(demo=demo, interval=interval)
        self.kernels = kernels
        self._encoded_sample: Sample | None = None
        self._sample_json = ""
        self._histories: dict[int, _KeptHistory] = {}

    async def sample(self, *, passive: bool) -> str:
        """A passive request takes one sample, and does not wake a suspended GPU for it."""
        sampler = self.sampler
        was_active = sampler.is_active
        if not passive:
            sampler.keep_sampling(_KEEP_SAMPLING_SECONDS)
        elif not sampler.is_fresh:
            sampler.sample_once()
        deadline = time.monotonic() + _FIRST_SAMPLE_SECONDS
        while not (was_active or sampler.is_fresh) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        is_fresh, sample = sampler.is_fresh, sampler.latest()
        if sample is not self._encoded_sample:
            self._sample_json = json.dumps(samples.to_dict(sample, await self.kernels.owners()))
            self._encoded_sample = sample
        # The age lets a client ask just after the next sample, whatever its own clock says.
        age = max(0, time.time() - sample.time)
        # Joined as text, so that the sample is not encoded again for each client.
        return f'{{"age": {age:.3f}, "fresh": {json.dumps(is_fresh)}, {self._sample_json.removeprefix("{")}'

    def survivors(self, kernel_pid: int) -> list[dict[str, Any]]:
        """The kernel's processes in the latest sample that would keep their memory if it were shut down."""
        sample = self.sampler.latest()
        own = {pid: who for pid, who in sample.identities.items() if who and kernel_pid in who.lineage}
        found = []
        for pid in sorted(kernel_processes.survivors(kernel_pid, own)):
            sizes = [client.memory_used for gpu in sample.gpus for client in gpu.clients if client.pid == pid]
            memory_used = None if None in sizes else sum(filter(None, sizes))
            found.append({"pid": pid, "name": own[pid].name, "memory_used": memory_used})
        return found

    def history(self, seconds: int) -> str:
        now, step = time.time(), math.ceil(seconds / _CHART_POINTS)
        self._histories = {span: kept for span, kept in self._histories.items() if kept.expires > now}
        if seconds not in self._histories:
            history = self.sampler.history.to_dict(now - seconds, step)
            self._histories[seconds] = _KeptHistory(json.dumps(history), expires=now + min(step, 5))
        return self._histories[seconds].json
