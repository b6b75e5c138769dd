"""PyTorch's captures: Kineto's flavour of the Chrome trace format."""

from __future__ import annotations

import functools
import json
import re
from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from ipygpu.frameworks.base.profiler import CLOCK_MARK, UNFINISHED_MARK, TraceFormat
from ipygpu.profiling.traces import kinds
from ipygpu.profiling.traces.model import LATEST_NS, Function, Kind, Lane, Progress, Trace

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
    "user_annotation": Kind.ANNOTATION,
    "runtime": Kind.LAUNCH,
    "cuda_runtime": Kind.LAUNCH,
    "cuda_driver": Kind.LAUNCH,
    "overhead": Kind.STARTUP,
}
_PYTHON = "python_function"
_LOADING = re.compile(r"(Module|Function) Loading")
_FRAME = re.compile(r"(.+?)\((\d{1,9})\): (.+)")
_LIBRARY = re.compile(r"(site|dist)-packages[/\\]|lib(64)?/python\d|(^|\\)Lib\\|^<frozen |^torch/")
_NOT_NVIDIA = re.compile(r"AMD|Radeon|Instinct|\bMI\d|gfx\d|Intel")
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
    if category == "kernel":
        return kinds.of_kernel(name)
    if category in _ON_DEVICE:
        return Kind.DEVICE_COPY if name.startswith("Memcpy DtoD") else _ON_DEVICE[category]
    return kinds.on_host(name, _ON_HOST[category])


@functools.lru_cache(4096)
def _function(frame: str) -> Function | None:
    found = _FRAME.fullmatch(frame)
    return Function(found[1], int(found[2]), found[3]) if found else None


@functools.lru_cache(4096)
def _caller(stack: str) -> Function | None:
    """The innermost of the user's own frames."""
    functions = (_function(frame.strip()) for frame in re.split(r"[;\n]", stack))
    return next((function for function in functions if function and not _LIBRARY.search(function.file)), None)


def _integer(value: object) -> int:
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise TypeError(value)


class _Reader:
    def __init__(self, expected: int, progress: Progress) -> None:
        self._expected, self._progress = max(1, expected), progress
        self._trace = Trace(TraceFormat.KINETO)
        self._lanes: dict[tuple[str | None, object, object], array[int]] = defaultdict(lambda: array("q"))
        self._python: dict[tuple[object, object], array[int]] = defaultdict(lambda: array("q"))
        self._callers: dict[tuple[object, object], array[int]] = defaultdict(lambda: array("q"))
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
        self._trace.counted_kernels += category == "cuda_profiler_range"
        if category == _PYTHON and (function := _function(event["name"])):
            times = self._times(event["ts"], event["dur"])
            self._python[event["pid"], event["tid"]].extend((*times, self._trace.function(function)))
        if category not in _ON_DEVICE and category not in _ON_HOST:
            return
        if category == "overhead" and not _LOADING.search(event["name"]):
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
            if (stack := details.get("Call stack")) and (function := _caller(stack)):
                self._callers[event["pid"], event["tid"]].extend((start, end, self._trace.function(function)))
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
        threads: dict[tuple[object, object], int] = {}
        for (device, process, thread), values in self._lanes.items():
            starts, ends, ops, links = np.frombuffer(values, np.int64).reshape(-1, 4).T
            label = f"stream {str(thread).removeprefix('stream ')}" if device else f"thread {thread}"
            name = self._thread_names.get((process, thread), label).strip()
            number = 0 if device else threads.setdefault((process, thread), len(threads) + 1)
            trace.lanes.append(Lane(name, device, starts, ends, ops, links if links.any() else None, number))
        for place, values in (self._python or self._callers).items():
            starts, ends, ops = np.frombuffer(values, np.int64).reshape(-1, 3).T
            name = self._thread_names.get(place, f"thread {place[1]}").strip()
            trace.python.append(Lane(name, None, starts, ends, ops, None, threads.setdefault(place, len(threads) + 1)))
        trace.names = {name for name, _ in trace.ops}
        trace.steps = [
            (start, end) for start, end in trace.steps if not any(start <= mark <= end for mark in self._unfinished)
        ]
        for gpu in properties if isinstance(properties, list) else ():
            if isinstance(gpu, dict) and isinstance(gpu.get("id"), int):
                trace.gpus[f"GPU {gpu['id']}"] = gpu["name"] if isinstance(gpu.get("name"), str) else None
                major, minor = gpu.get("computeMajor"), gpu.get("computeMinor")
                if isinstance(major, int) and isinstance(minor, int) and not _NOT_NVIDIA.search(str(gpu.get("name"))):
                    trace.capabilities[f"GPU {gpu['id']}"] = major, minor
        if isinstance(job := top.get("distributedInfo"), dict):
            trace.rank, trace.world_size = (
                value if type(value) is int and value >= 0 else None
                for value in (job.get("rank"), job.get("world_size"))
            )
        return trace
