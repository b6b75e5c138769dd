"""The server's sampler, with each process matched to its notebook. Every client gets the same prepared answer."""

from __future__ import annotations

import asyncio
import json
import math
import time
from typing import NamedTuple

from ipygpu.monitor import samples
from ipygpu.monitor.kernels import Kernels
from ipygpu.monitor.sampler import Sampler
from ipygpu.monitor.samples import Sample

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

    def history(self, seconds: int) -> str:
        now, step = time.time(), math.ceil(seconds / _CHART_POINTS)
        self._histories = {span: kept for span, kept in self._histories.items() if kept.expires > now}
        if seconds not in self._histories:
            history = self.sampler.history.to_dict(now - seconds, step)
            self._histories[seconds] = _KeptHistory(json.dumps(history), expires=now + min(step, 5))
        return self._histories[seconds].json
