"""Where a capture's time went."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import layers, startup, steps
from ipygpu.profiling.analysis.layers import Layers
from ipygpu.profiling.analysis.split import Split
from ipygpu.profiling.analysis.steps import Steps
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans
from ipygpu.profiling.traces.model import Kind, Trace


@dataclass(frozen=True)
class Device:
    """The first figures are for the whole capture."""

    name: str
    model: str | None
    busy: int
    computing: int
    communicating: int
    exposed: int
    """The part of `communicating` with no computing beside it."""
    kernel_count: int
    analysed: int
    """The length of this GPU's steady steps or, with none, of the capture. The rest are for that time."""
    analysed_busy: int
    analysed_kernels: int

    @property
    def busy_share(self) -> float:
        return self.analysed_busy / max(1, self.analysed)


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
    busiest: str | None
    """The GPU that the split is about."""
    layers: Layers
    startup: Spans
    has_warm_up: bool


def analyse(trace: Trace, *, skip_set_up: bool = False) -> Analysis:
    """With `skip_set_up`, what precedes the first step is warm-up too."""
    marked = steps.find(trace)
    edges = [*trace.steps, *((int(lane.starts.min()), int(lane.ends.max())) for lane in trace.lanes)]
    span = min((start for start, _ in edges), default=0), max((end for _, end in edges), default=0)
    window = marked.steady if marked else intervals.of([span])
    has_warm_up = marked is not None and (skip_set_up or not marked.is_steady[0])
    since = int(window.starts[0]) if has_warm_up else span[0]

    kinds, profiler = trace.kinds, profilers.get(trace.framework)
    by_device = {name: layers.of(trace, [name]) for name in trace.devices}
    devices = tuple(_device(trace, name, kinds, work, window) for name, work in by_device.items())
    busiest = max(by_device, key=lambda name: _effort(by_device[name], window), default=None)
    work = by_device[busiest] if busiest else layers.of(trace, [])
    compiling, starting_up = trace.during(Kind.COMPILE), startup.find(trace)
    parts = {
        "device": work.device,
        "communication": work.communication,
        "transfer": work.transfer,
        "startup": starting_up,
        "input": trace.during(Kind.INPUT),
        "compile": intervals.union(
            compiling.starts, np.minimum(compiling.ends, marked.last_mark if marked else span[1])
        ),
        "host": trace.during(Kind.OP, Kind.LAUNCH),
        "other": window,
    }
    if not devices and profiler.runs_ahead_on_cpu:
        parts = {"host": parts["host"]} | parts  # that work hides a wait for input, as a GPU's does
    outside = {"input": 0, "other": 0}
    if marked:
        accounted = intervals.joined(intervals.union(marked.starts, marked.ends), compiling, starting_up)
        later = intervals.of([(int(window.starts[0]), span[1])])
        outside = _partition({"accounted": accounted, "input": parts["input"], "other": later}, later)
    return Analysis(
        span=span,
        window=window,
        steps=marked,
        split=Split(_partition(parts, window), marked.count if marked else 0),
        warm_up=since - span[0],
        outside=outside["input"] + outside["other"],
        outside_input=outside["input"],
        compile_time=compiling.total,
        devices=devices,
        busiest=busiest,
        layers=work,
        startup=starting_up,
        has_warm_up=has_warm_up,
    )


def _partition(candidates: dict[str, Spans], window: Spans) -> dict[str, int]:
    """Each moment goes to the first part that covers it, so waiting for input counts only while the GPU idles."""
    parts: dict[str, int] = {}
    covered = intervals.of([])
    for name, spans in candidates.items():
        covered = intervals.joined(covered, spans)
        parts[name] = intervals.overlap(covered, window) - sum(parts.values())
    return parts


def _effort(work: Layers, window: Spans) -> tuple[int, int]:
    """Computing comes first, because a GPU that waits in a collective is busy too."""
    return intervals.overlap(work.device, window), intervals.overlap(work.busy, window)


def _device(trace: Trace, name: str, kinds: Array, work: Layers, window: Spans) -> Device:
    if own_steps := trace.device_steps.get(name):
        own = intervals.of(own_steps)
        window = window if intervals.overlap(own, window) else own  # it took the same steps at another time
    streams = [lane for lane in trace.lanes if lane.device == name]
    starts = np.concatenate([lane.starts[np.isin(kinds[lane.ops], (Kind.KERNEL, Kind.COLLECTIVE))] for lane in streams])
    return Device(
        name=name,
        model=trace.gpus.get(name),
        busy=work.busy.total,
        computing=trace.during(Kind.KERNEL, device=name).total,
        communicating=trace.during(Kind.COLLECTIVE, device=name).total,
        exposed=intervals.overlap(work.communication, work.busy),
        kernel_count=len(starts),
        analysed=window.total,
        analysed_busy=intervals.overlap(work.busy, window),
        analysed_kernels=int(intervals.within(window, starts, starts + 1).sum()),
    )
