"""Time by Python function or by annotation, for a capture that holds those itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import launches
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Place
from ipygpu.profiling.traces.intervals import Array, Spans, common, without
from ipygpu.profiling.traces.model import Function, Kind, Lane, Trace


@dataclass(frozen=True)
class Ranges:
    """Nested ranges of time, each of which belongs to a function. An annotation is a function with no file."""

    functions: list[Function]
    lanes: list[Lane]

    def own_times(self, spans: Spans) -> Array:
        times = np.zeros(len(self.functions))
        for lane in self.lanes:
            starts, ends, owners = lane.pieces
            times += np.bincount(owners, intervals.within(spans, starts, ends), len(times))
        return times

    def whole_times(self, spans: Spans) -> Array:
        """With their calls. A function that calls itself counts once."""
        times = np.zeros(len(self.functions))
        for lane in self.lanes:
            order = np.argsort(lane.ops, kind="stable")
            for calls in np.split(order, np.flatnonzero(np.diff(lane.ops[order])) + 1):
                running = intervals.union(lane.starts[calls], lane.ends[calls])
                times[lane.ops[calls[0]]] += intervals.overlap(spans, running)
        return times

    def most_of(self, spans: Spans) -> tuple[Function, float] | None:
        """The function that has most of these spans' time, with that time."""
        times = self.own_times(spans)
        found = [(float(times[index]), self.functions[index]) for index in np.flatnonzero(times).tolist()]
        return max(found)[::-1] if found else None


def in_python(trace: Trace) -> Ranges:
    """The framework's own functions count as their callers, and so does all that a call does without the GPU.

    Otherwise the time of a slow `preprocess` would be spread over hundreds of small functions below it.
    """
    profiler, kinds = profilers.get(trace.framework), trace.kinds
    is_shown = np.array([not profiler.owns_file(function.file) for function in trace.functions], bool)
    threads = {lane.thread: lane for lane in trace.threads}
    lanes = []
    for lane in trace.python:
        if (thread := threads.get(lane.thread)) is None:
            continue  # a helper thread that never calls the framework, such as a progress bar's
        keep = np.flatnonzero(is_shown[lane.ops] & (lane.ends > lane.starts))
        is_call = np.isin(kinds[thread.ops], (Kind.LAUNCH, Kind.WAIT))
        calls = np.sort(thread.starts[is_call] if is_call.any() else thread.starts)
        keep = keep[~_is_within_plain_python(lane.starts[keep], lane.ends[keep], calls)]
        if len(keep):
            lanes.append(Lane(lane.name, None, lane.starts[keep], lane.ends[keep], lane.ops[keep]))
    return Ranges(list(trace.functions), lanes)


def _is_within_plain_python(starts: Array, ends: Array, calls: Array) -> Array:
    """For each range, whether one around it holds none of the calls."""
    plain = np.flatnonzero(np.searchsorted(calls, starts) == np.searchsorted(calls, ends))
    plain = plain[np.lexsort((-ends[plain], starts[plain]))]
    is_within = np.zeros(len(starts), bool)
    is_within[plain[1:]] = ends[plain[1:]] <= np.maximum.accumulate(ends[plain])[:-1]
    return is_within


def annotated(trace: Trace, analysis: Analysis) -> Ranges:
    profiler = profilers.get(trace.framework)
    is_shown = np.array(
        [kind == Kind.ANNOTATION and not profiler.owns_annotation(name) for name, kind in trace.ops], bool
    )
    threads = launches.threads_of(trace, analysis.busiest) if analysis.busiest and is_shown.any() else trace.lanes
    picks = [(lane, is_shown[lane.ops]) for lane in threads if is_shown.any()]
    lanes = [Lane(lane.name, None, lane.starts[keep], lane.ends[keep], lane.ops[keep]) for lane, keep in picks]
    return Ranges([Function("", 0, name) for name, _ in trace.ops], [lane for lane in lanes if len(lane.ops)])


def as_lines(ranges: Ranges, trace: Trace, analysis: Analysis) -> tuple[Line, ...]:
    """Costliest first."""
    if not ranges.lanes:
        return ()
    window, busy = analysis.window, analysis.layers.busy
    times, with_calls = ranges.own_times(window), ranges.whole_times(window)
    idle = ranges.own_times(without(window, busy))
    waiting = ranges.own_times(common(common(window, busy), launches.blocked(trace)))
    lines = [
        Line(
            Place(function.file, function.line, function.name, function.line),
            source="",
            file_title=function.file,
            is_in_own_cell=False,
            time=times[index],
            with_calls=with_calls[index],
            judged=times[index],
            waiting=waiting[index],
            captured=times[index],
            gpu_idle=idle[index],
        )
        for index, function in enumerate(ranges.functions)
        if with_calls[index]
    ]
    return tuple(sorted(lines, key=lambda line: (-line.time, line.place.function, line.place.file, line.place.line)))
