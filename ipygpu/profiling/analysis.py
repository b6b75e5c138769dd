"""Where a capture's time went."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ipygpu.profiling import intervals, steps
from ipygpu.profiling.intervals import Array, Spans
from ipygpu.profiling.steps import Steps
from ipygpu.profiling.trace import Kind, Trace

Bottleneck = Literal["input", "device", "host", "transfer", "compile", "unknown"]
_ON_DEVICE = (Kind.KERNEL, Kind.DEVICE_COPY, Kind.TRANSFER)
_LISTED = (*_ON_DEVICE, Kind.OP, Kind.PIPELINE, Kind.INPUT, Kind.LAUNCH)
_TOP = 15
_STALL = 0.2
_DEVICE_BOUND = 0.5


@dataclass(frozen=True)
class Device:
    name: str
    model: str | None
    busy: int
    kernel_count: int
    busy_share: float
    """Of the analysed time."""


@dataclass(frozen=True)
class Op:
    name: str
    kind: Kind
    time: int
    count: int
    size: int | None = None

    @property
    def on_device(self) -> bool:
        return self.kind in _ON_DEVICE


@dataclass(frozen=True)
class Analysis:
    span: tuple[int, int]
    """From the first event to the last."""
    window: Spans
    """The steady steps or, with none, the whole span."""
    steps: Steps | None
    parts: dict[str, int]
    """They add up to the window."""
    warm_up: int
    outside: int
    """Time between and after the steps, such as validation, apart from compiling."""
    outside_input: int
    compile_time: int
    devices: tuple[Device, ...]
    top_ops: tuple[Op, ...]
    copies: tuple[Op, ...]
    threads: tuple[float, ...]
    """The share of the window for which each thread was seen to work, largest first."""

    def share(self, *parts: str) -> float:
        return sum(self.parts[part] for part in parts) / max(1, self.window.total)

    def bottleneck(self, *, misses_gpu: bool) -> Bottleneck:
        stalls: tuple[Bottleneck, ...] = ("input", "transfer", "compile")
        stall = max(stalls, key=self.share)
        host = self.share("host", "other") if self.devices else 0
        if self.share(stall) >= max(_STALL, host / 2):
            return stall
        if self.share("device") >= _DEVICE_BOUND:
            return "device"
        return "unknown" if misses_gpu or not self.window.total else "host"


def analyse(trace: Trace, *, skip_set_up: bool = False) -> Analysis:
    """With `skip_set_up`, what precedes the first step is warm-up too."""
    found = steps.find(trace)
    edges = [*trace.steps, *((int(lane.starts.min()), int(lane.ends.max())) for lane in trace.lanes)]
    span = min((start for start, _ in edges), default=0), max((end for _, end in edges), default=0)
    window = found.steady if found else intervals.of([span])
    has_warm_up = found is not None and (skip_set_up or not found.is_steady[0])
    since = int(window.starts[0]) if has_warm_up else span[0]

    kinds = trace.kinds
    devices = tuple(_device(trace, name, kinds, window) for name in trace.devices)
    busiest = max(devices, key=lambda it: it.busy_share, default=None)
    compiling = trace.during(Kind.COMPILE)
    layers = {
        "device": trace.during(Kind.KERNEL, Kind.DEVICE_COPY, device=busiest.name) if busiest else intervals.of([]),
        "transfer": trace.during(Kind.TRANSFER, device=busiest.name) if busiest else intervals.of([]),
        "input": trace.during(Kind.INPUT),
        "compile": intervals.union(compiling.starts, np.minimum(compiling.ends, found.last_mark if found else span[1])),
        "host": trace.during(Kind.OP, Kind.LAUNCH),
        "other": window,
    }
    if trace.framework == "jax" and not devices:  # its work on the CPU runs beside Python, as a GPU's does
        layers = {"host": layers["host"]} | layers
    times, counts, threads = _self_times(trace, kinds, window, window if has_warm_up else None)
    outside = {"input": 0, "other": 0}
    if found:
        accounted = intervals.joined(intervals.union(found.starts, found.ends), compiling)
        later = intervals.of([(int(window.starts[0]), span[1])])
        outside = _partition({"accounted": accounted, "input": layers["input"], "other": later}, later)
    return Analysis(
        span,
        window,
        found,
        _partition(layers, window),
        since - span[0],
        outside["input"] + outside["other"],
        outside["input"],
        compiling.total,
        devices,
        _top_ops(trace, times, counts),
        _copies(trace, kinds),
        threads,
    )


def _partition(layers: dict[str, Spans], window: Spans) -> dict[str, int]:
    """Each moment goes to the first layer that covers it, so waiting for input counts only while the GPU idles."""
    parts: dict[str, int] = {}
    covered = intervals.of([])
    for name, spans in layers.items():
        covered = intervals.joined(covered, spans)
        parts[name] = intervals.overlap(covered, window) - sum(parts.values())
    return parts


def _device(trace: Trace, name: str, kinds: Array, window: Spans) -> Device:
    busy = trace.during(*_ON_DEVICE, device=name)
    kernels = sum(int((kinds[lane.ops] == Kind.KERNEL).sum()) for lane in trace.lanes if lane.device == name)
    return Device(
        name, trace.gpus.get(name), busy.total, kernels, intervals.overlap(busy, window) / max(1, window.total)
    )


def _self_times(
    trace: Trace, kinds: Array, window: Spans, focus: Spans | None
) -> tuple[Array, Array, tuple[float, ...]]:
    times, counts, threads = np.zeros(len(kinds)), np.zeros(len(kinds), np.int64), []
    is_work = np.isin(kinds, (Kind.OP, Kind.PIPELINE, Kind.COMPILE, Kind.LAUNCH))
    if trace.framework == "torch":  # a DataLoader with no workers does the work while it "waits"
        is_work |= np.array(["_SingleProcess" in name for name, _ in trace.ops], bool)
    for lane in trace.lanes:
        starts, ends, ops = lane.pieces
        times += np.bincount(ops, intervals.within(focus, starts, ends) if focus else ends - starts, len(kinds))
        seen = (
            intervals.within(focus, lane.starts, np.maximum(lane.ends, lane.starts + 1)) > 0 if focus else slice(None)
        )
        counts += np.bincount(lane.ops[seen], minlength=len(kinds))
        if not lane.device:
            working = is_work[ops]
            threads.append(int(intervals.within(window, starts[working], ends[working]).sum()) / max(1, window.total))
    return times, counts, tuple(sorted(filter(None, threads), reverse=True))


def _top_ops(trace: Trace, times: Array, counts: Array) -> tuple[Op, ...]:
    ops = [
        Op(name, kind, int(times[index]), int(counts[index]))
        for (name, kind), index in trace.ops.items()
        if kind in _LISTED and counts[index]
    ]
    ops.sort(key=lambda op: -op.time)
    kept = [op for op in ops if op.on_device][:_TOP] + [op for op in ops if not op.on_device][:_TOP]
    return tuple(sorted(kept, key=lambda op: -op.time))


def _copies(trace: Trace, kinds: Array) -> tuple[Op, ...]:
    times, counts = np.zeros(len(kinds)), np.zeros(len(kinds), np.int64)
    for lane in trace.lanes:
        if lane.device:
            times += np.bincount(lane.ops, lane.ends - lane.starts, len(kinds))
            counts += np.bincount(lane.ops, minlength=len(kinds))
    copies = [
        Op(name, kind, int(times[index]), int(counts[index]), trace.copied.get(index))
        for (name, kind), index in trace.ops.items()
        if kind in (Kind.TRANSFER, Kind.DEVICE_COPY)
    ]
    return tuple(sorted(copies, key=lambda op: -op.time)[:_TOP])
