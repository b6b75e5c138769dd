"""PyTorch's captures: Kineto's flavour of the Chrome trace format."""

from __future__ import annotations

import functools
import json
import re
from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from ipygpu.frameworks.base.profiler import CLOCK_MARK, DRAIN_MARK, INPUT_MARK, UNFINISHED_MARK, TraceFormat
from ipygpu.profiling.traces.model import LATEST_NS, Kind, Lane, Progress, Trace

# Kineto has renamed its categories, so each has two or three spellings.
_ON_DEVICE = {
    "kernel": Kind.KERNEL,
    "memcpy": Kind.TRANSFER,
    "gpu_memcpy": Kind.TRANSFER,
    "memset": Kind.DEVICE_COPY,
    "gpu_memset": Kind.DEVICE_COPY,
}
_ON_HOST = {
    "operator": Kind.OP,
    "cpu_op": Kind.OP,
    "user_annotation": Kind.OTHER,
    "runtime": Kind.LAUNCH,
    "cuda_runtime": Kind.LAUNCH,
    "cuda_driver": Kind.LAUNCH,
}
_BY_NAME = (
    (Kind.INPUT, re.compile(rf"enumerate\((DataLoader|DataPipe)\)|{INPUT_MARK}$")),
    (Kind.COMPILE, re.compile(r".*\(dynamo_timed\)$")),
    (Kind.WAIT, re.compile(rf"(cuda|cu|hip)\w*Synchronize|{DRAIN_MARK}$")),
)
_EVENT = object()
"""Takes the place of each event once it is read, so that the parsed file is never in memory whole."""


def read(content: list[bytes], progress: Progress) -> Trace:
    reader = _Reader(content[0].count(b'"ph"'), progress)
    try:
        # Kineto has written raw control characters in stack traces.
        top = json.loads(content.pop().decode("utf-8-sig", "replace"), object_hook=reader.take, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"is cut short or damaged: it stops being JSON at line {error.lineno}") from None
    except RecursionError:
        top = None
    events = top.get("traceEvents") if isinstance(top, dict) else top
    if not isinstance(events, list) or not (reader.is_kineto or (isinstance(top, dict) and "schemaVersion" in top)):
        raise ValueError(
            "is JSON, but not a trace from PyTorch's profiler. For TensorFlow and JAX, open the .xplane.pb"
        )
    if events.count(_EVENT) != reader.count or any(event is not _EVENT and event != {} for event in events):
        raise ValueError("is damaged: its traceEvents list lacks some events, or holds something else")
    return reader.finish(top if isinstance(top, dict) else {})


@functools.lru_cache(4096)
def _kind(category: str, name: str) -> Kind:
    if category in _ON_DEVICE:
        return Kind.DEVICE_COPY if name.startswith("Memcpy DtoD") else _ON_DEVICE[category]
    return next((kind for kind, pattern in _BY_NAME if pattern.match(name)), _ON_HOST[category])


def _integer(value: object) -> int:
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise TypeError(value)


class _Reader:
    def __init__(self, expected: int, progress: Progress) -> None:
        self._expected, self._progress = max(1, expected), progress
        self._trace = Trace(TraceFormat.KINETO)
        self._lanes: dict[tuple[str | None, object, object], array[int]] = defaultdict(lambda: array("q"))
        self._thread_names: dict[tuple[object, object], str] = {}
        self._unfinished: list[int] = []
        self._origin: float | None = None
        self.count = 0
        self.is_kineto = False

    def take(self, event: dict[str, Any]) -> object:
        if "ph" not in event:
            return event
        self.count += 1
        if not self.count % 20_000:
            self._progress(self.count / self._expected)
        try:
            if event["ph"] == "X":
                self._take_span(event)
            elif event.get("name") == "[memory]":
                self._take_memory(event["args"])
            elif event.get("name") == "thread_name":
                self._thread_names[event.get("pid"), event.get("tid")] = str(event["args"]["name"])
            elif event["ph"] in ("B", "E") or len(event["ph"]) != 1:
                raise ValueError("has events of a kind that PyTorch's profiler does not write")
        except (KeyError, TypeError, AttributeError, OverflowError):
            raise ValueError(f"is damaged: event {self.count} has a field that is missing or invalid") from None
        return _EVENT

    def _take_span(self, event: dict[str, Any]) -> None:
        category = event.get("cat", "").lower()
        self.is_kineto |= category == "trace"
        if category not in _ON_DEVICE and category not in _ON_HOST:
            return
        self.is_kineto = True
        name, details, (start, end) = event["name"], event.get("args") or {}, self._times(event["ts"], event["dur"])
        if name.startswith("ProfilerStep#"):
            self._trace.steps.append((start, end))
        elif name == UNFINISHED_MARK:
            self._unfinished.append(start)
        elif name.startswith(CLOCK_MARK):
            self._trace.note_clock(name, start)
        else:
            op = self._trace.op(name, _kind(category, name))
            device = f"GPU {_integer(details.get('device', event['pid']))}" if category in _ON_DEVICE else None
            self._lanes[device, event["pid"], event["tid"]].extend(
                (start, end, op, _integer(details.get("correlation", 0)))
            )
            if device and "bytes" in details:
                self._trace.copied[op] = self._trace.copied.get(op, 0) + _integer(details["bytes"])

    def _times(self, start: float, duration: float) -> tuple[int, int]:
        if self._origin is None:
            self._origin = start
        since = start - self._origin
        if bool in (type(start), type(duration)) or not (duration >= 0 and (abs(since) + duration) * 1000 < LATEST_NS):
            raise OverflowError
        return round(since * 1000), round(since * 1000) + round(duration * 1000)

    def _take_memory(self, details: dict[str, Any]) -> None:
        if "Total Allocated" in details:
            allocator = f"GPU {_integer(details['Device Id'])}" if details["Device Type"] else "CPU"
            self._trace.note_peak(allocator, _integer(details["Total Allocated"]))

    def finish(self, top: dict[str, Any]) -> Trace:
        trace, properties, base = self._trace, top.get("deviceProperties"), top.get("baseTimeNanoseconds")
        if self._origin is not None and abs(self._origin) < 2**63:
            trace.note_beginning(self._origin * 1000 + (base if isinstance(base, int) and 0 < base < 2**63 else 0))
        for (device, process, thread), values in self._lanes.items():
            starts, ends, ops, links = np.frombuffer(values, np.int64).reshape(-1, 4).T
            label = f"stream {str(thread).removeprefix('stream ')}" if device else f"thread {thread}"
            name = self._thread_names.get((process, thread), label).strip()
            trace.lanes.append(Lane(name, device, starts, ends, ops, links if links.any() else None))
        trace.names = {name for name, _ in trace.ops}
        trace.steps = [
            (start, end) for start, end in trace.steps if not any(start <= mark <= end for mark in self._unfinished)
        ]
        for gpu in properties if isinstance(properties, list) else ():
            if isinstance(gpu, dict) and isinstance(gpu.get("id"), int):
                trace.gpus[f"GPU {gpu['id']}"] = gpu["name"] if isinstance(gpu.get("name"), str) else None
        return trace
