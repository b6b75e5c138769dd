"""The time of each kernel, copy and operation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.profiling import profilers
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.layers import ON_DEVICE
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array, Spans
from ipygpu.profiling.traces.model import Kind, Trace

_LISTED = (*ON_DEVICE, Kind.OP, Kind.PIPELINE, Kind.INPUT, Kind.LAUNCH)
_MOST_OPS = 15
_LONG_OP_NS = 200_000


@dataclass(frozen=True)
class Op:
    name: str
    kind: Kind
    time: int
    count: int
    on_device: bool
    size: int | None = None


@dataclass(frozen=True)
class Operations:
    top_ops: tuple[Op, ...]
    """Of the window if there is warm-up, and else of the whole capture."""
    steady_ops: tuple[Op, ...]
    """Of the window alone."""
    copies: tuple[Op, ...]
    threads: tuple[float, ...]
    """The share of the window for which each thread was seen to work, largest first."""
    calls: int
    """From Python into the framework, within the window."""
    in_long_ops: int
    """The self time of those operations on the CPU that usually dwarf the cost of calling them."""


def measure(trace: Trace, analysis: Analysis) -> Operations:
    kinds, window = trace.kinds, analysis.window
    times, counts, threads = _self_times(trace, kinds, window, window if analysis.has_warm_up else None)
    top_ops = steady_ops = _top_ops(trace, times, counts)
    if analysis.steps and not analysis.has_warm_up:
        steady_ops = _top_ops(trace, *_self_times(trace, kinds, window, window)[:2])
    calls = trace.while_running(profilers.get(trace.framework).is_call)
    return Operations(
        top_ops=top_ops,
        steady_ops=steady_ops,
        copies=_copies(trace, kinds),
        threads=threads,
        calls=int((intervals.within(window, *calls) > 0).sum()),
        in_long_ops=int(times[(kinds == Kind.OP) & (times > _LONG_OP_NS * counts)].sum()),
    )


def ops_on(trace: Trace, device: str | None, kind: Kind, window: Spans) -> list[Op]:
    """The events of one kind in the window, on one GPU or else on the host."""
    is_wanted = trace.kinds == kind
    times, counts = np.zeros(len(is_wanted)), np.zeros(len(is_wanted), np.int64)
    for lane in trace.lanes if is_wanted.any() else ():
        if lane.device == device:
            keep = is_wanted[lane.ops]
            lengths = intervals.within(window, lane.starts[keep], lane.ends[keep])
            times += np.bincount(lane.ops[keep], lengths, len(times))
            counts += np.bincount(lane.ops[keep][lengths > 0], minlength=len(times))
    return [
        Op(name, kind, int(times[index]), int(counts[index]), device is not None)
        for (name, _), index in trace.ops.items()
        if counts[index]
    ]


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


def by_time(op: Op) -> tuple[int, str]:
    return -op.time, op.name


def _top_ops(trace: Trace, times: Array, counts: Array) -> tuple[Op, ...]:
    on_device = {op for lane in trace.lanes if lane.device for op in np.unique(lane.ops).tolist()}
    ops = [
        Op(name, kind, int(times[index]), int(counts[index]), index in on_device)
        for (name, kind), index in trace.ops.items()
        if kind in _LISTED and counts[index]
    ]
    ops.sort(key=by_time)
    kept = [op for op in ops if op.on_device][:_MOST_OPS] + [op for op in ops if not op.on_device][:_MOST_OPS]
    return tuple(sorted(kept, key=by_time))


def _copies(trace: Trace, kinds: Array) -> tuple[Op, ...]:
    times, counts = np.zeros(len(kinds)), np.zeros(len(kinds), np.int64)
    for lane in trace.lanes:
        if lane.device:
            times += np.bincount(lane.ops, lane.ends - lane.starts, len(kinds))
            counts += np.bincount(lane.ops, minlength=len(kinds))
    copies = [
        Op(name, kind, int(times[index]), int(counts[index]), on_device=True, size=trace.copied.get(index))
        for (name, kind), index in trace.ops.items()
        if kind in (Kind.TRANSFER, Kind.DEVICE_COPY)
    ]
    return tuple(sorted(copies, key=by_time)[:_MOST_OPS])
