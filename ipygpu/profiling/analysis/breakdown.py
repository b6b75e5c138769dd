"""Where a capture's time went."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import steps
from ipygpu.profiling.analysis.split import Split
from ipygpu.profiling.analysis.steps import Steps
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans
from ipygpu.profiling.traces.model import Kind, Trace

_ON_DEVICE = (Kind.KERNEL, Kind.DEVICE_COPY, Kind.TRANSFER)
_LISTED = (*_ON_DEVICE, Kind.OP, Kind.PIPELINE, Kind.INPUT, Kind.LAUNCH)
_MOST_OPS = 15
_LONG_OP_NS = 200_000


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
    split: Split
    """Of the window."""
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
    calls: int
    """From Python into the framework, within the window."""
    in_long_ops: int
    """The self time of those operations on the CPU that usually dwarf the cost of calling them."""


def analyse(trace: Trace, *, skip_set_up: bool = False) -> Analysis:
    """With `skip_set_up`, what precedes the first step is warm-up too."""
    marked = steps.find(trace)
    edges = [*trace.steps, *((int(lane.starts.min()), int(lane.ends.max())) for lane in trace.lanes)]
    span = min((start for start, _ in edges), default=0), max((end for _, end in edges), default=0)
    window = marked.steady if marked else intervals.of([span])
    has_warm_up = marked is not None and (skip_set_up or not marked.is_steady[0])
    since = int(window.starts[0]) if has_warm_up else span[0]

    kinds, profiler = trace.kinds, profilers.get(trace.framework)
    devices = tuple(_device(trace, name, kinds, window) for name in trace.devices)
    busiest = max(devices, key=lambda device: device.busy_share, default=None)
    compiling = trace.during(Kind.COMPILE)
    layers = {
        "device": trace.during(Kind.KERNEL, Kind.DEVICE_COPY, device=busiest.name) if busiest else intervals.of([]),
        "transfer": trace.during(Kind.TRANSFER, device=busiest.name) if busiest else intervals.of([]),
        "input": trace.during(Kind.INPUT),
        "compile": intervals.union(
            compiling.starts, np.minimum(compiling.ends, marked.last_mark if marked else span[1])
        ),
        "host": trace.during(Kind.OP, Kind.LAUNCH),
        "other": window,
    }
    if not devices and profiler.runs_ahead_on_cpu:
        layers = {"host": layers["host"]} | layers  # that work hides a wait for input, as a GPU's does
    times, counts, threads = _self_times(trace, kinds, window, window if has_warm_up else None)
    outside = {"input": 0, "other": 0}
    if marked:
        accounted = intervals.joined(intervals.union(marked.starts, marked.ends), compiling)
        later = intervals.of([(int(window.starts[0]), span[1])])
        outside = _partition({"accounted": accounted, "input": layers["input"], "other": later}, later)
    return Analysis(
        span=span,
        window=window,
        steps=marked,
        split=Split(_partition(layers, window), marked.count if marked else 0),
        warm_up=since - span[0],
        outside=outside["input"] + outside["other"],
        outside_input=outside["input"],
        compile_time=compiling.total,
        devices=devices,
        top_ops=_top_ops(trace, times, counts),
        copies=_copies(trace, kinds),
        threads=threads,
        calls=int((intervals.within(window, *trace.while_running(profiler.is_call)) > 0).sum()),
        in_long_ops=int(times[(kinds == Kind.OP) & (times > _LONG_OP_NS * counts)].sum()),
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
    """Each op's self time and count, within `focus` if there is one, and each thread's share of the window."""
    times, counts, threads = np.zeros(len(kinds)), np.zeros(len(kinds), np.int64), []
    is_work = np.isin(kinds, (Kind.OP, Kind.PIPELINE, Kind.COMPILE, Kind.LAUNCH))
    profiler = profilers.get(trace.framework)
    is_work |= np.array([profiler.loads_input_itself(name) for name, _ in trace.ops], bool)
    for lane in trace.lanes:
        starts, ends, ops = lane.pieces
        if focus:
            times += np.bincount(ops, intervals.within(focus, starts, ends), len(kinds))
            is_in_focus = intervals.within(focus, lane.starts, np.maximum(lane.ends, lane.starts + 1)) > 0
            counts += np.bincount(lane.ops[is_in_focus], minlength=len(kinds))
        else:
            times += np.bincount(ops, ends - starts, len(kinds))
            counts += np.bincount(lane.ops, minlength=len(kinds))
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
    kept = [op for op in ops if op.on_device][:_MOST_OPS] + [op for op in ops if not op.on_device][:_MOST_OPS]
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
    return tuple(sorted(copies, key=lambda op: -op.time)[:_MOST_OPS])
