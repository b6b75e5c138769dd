"""History of a fixed size that keeps peaks: an hour by the second, and a day by the minute."""

from __future__ import annotations

import math
import threading
from array import array
from collections.abc import Iterator
from typing import Any

from ipygpu.monitor.samples import SCHEMA, Sample

Key = tuple[str, str]
"""A device's UUID or "host", and the name of a reading."""

HOUR, DAY = 3600, 86_400
_DEVICE_READINGS = ("memory_used", "utilization")
_HOST_READINGS = ("memory_used", "cpu_percent")
_UNKNOWN = -1.0


class _Ring:
    """The peak of each reading in each `step` seconds, for the last `span` seconds."""

    def __init__(self, step: int, span: int) -> None:
        self.step, self.length = step, span // step
        self.starts = array("q", [-1]) * self.length
        self.peaks: dict[Key, array[float]] = {}

    def add(self, time: float, values: dict[Key, float]) -> None:
        start = int(time // self.step * self.step)
        slot = start // self.step % self.length
        if self.starts[slot] != start:
            self.starts[slot] = start
            for series in self.peaks.values():
                series[slot] = _UNKNOWN
        for key, value in values.items():
            if key not in self.peaks:
                self.peaks[key] = array("d", [_UNKNOWN]) * self.length
            self.peaks[key][slot] = max(self.peaks[key][slot], value)

    def runs(self, since: float, until: float, step: int) -> Iterator[tuple[int, slice]]:
        """The sampled slots that began in the span, in unbroken runs, each with the start of its `step`."""
        point = first = end = -1
        for start in range(math.ceil(since / self.step) * self.step, int(until), self.step):
            if self.starts[slot := start // self.step % self.length] == start:
                if slot != end or start >= point + step:
                    if first >= 0:
                        yield point, slice(first, end)
                    point, first = start // step * step, slot
                end = slot + 1
        if first >= 0:
            yield point, slice(first, end)


class History:
    def __init__(self) -> None:
        self._fine, self._coarse = _Ring(1, HOUR), _Ring(60, DAY)
        self._end = 0
        self._lock = threading.Lock()

    def add(self, sample: Sample) -> None:
        readings = {(gpu.uuid, name): getattr(gpu, name) for gpu in sample.gpus for name in _DEVICE_READINGS}
        readings |= {("host", name): getattr(sample.host, name) for name in _HOST_READINGS}
        values = {key: value for key, value in readings.items() if value is not None}
        with self._lock:
            self._end = int(sample.time) + 1
            for ring in (self._fine, self._coarse):
                ring.add(sample.time, values)

    def to_dict(self, since: float = 0, step: int = 1) -> dict[str, Any]:
        """Each point is the peak of `step` seconds. Where nothing was sampled there is no point."""
        with self._lock:
            hour_ago = self._end - HOUR
            spans = (
                (self._coarse, max(since, self._end - DAY, 0), hour_ago),
                (self._fine, max(since, hour_ago, 0), self._end),
            )
            runs = [(ring, *run) for ring, first, last in spans for run in ring.runs(first, last, step)]
            points = dict.fromkeys((point for _, point, _ in runs), _UNKNOWN)
            peaks = {}
            for key in self._fine.peaks:
                highest = points.copy()
                for ring, point, slots in runs:
                    highest[point] = max(highest[point], *ring.peaks[key][slots])
                peaks[key] = list(highest.values())

        def series(owner: str, names: tuple[str, ...]) -> dict[str, list[float | None]]:
            unknown = [_UNKNOWN] * len(points)
            return {name: [None if peak < 0 else peak for peak in peaks.get((owner, name), unknown)] for name in names}

        uuids = dict.fromkeys(owner for owner, _ in peaks if owner != "host")
        return {
            "schema": SCHEMA,
            "step": step,
            "times": list(points),
            "host": series("host", _HOST_READINGS),
            "devices": {uuid: series(uuid, _DEVICE_READINGS) for uuid in uuids},
        }
