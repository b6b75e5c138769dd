"""Which streams and threads get a row, and what is in each."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ipygpu.display import words
from ipygpu.display.page import printable
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Kind, Lane

STEP = -1
"""In place of an op."""
_MOST_LANES = 6
"""Of the GPUs' streams, and of the host's threads."""
_MOST_GPUS = 16


class Row(NamedTuple):
    """Times count from the timeline's start. The first and the last event may reach beyond its ends."""

    name: str
    starts: Array
    ends: Array
    ops: Array
    wholes: Array
    """Each event's duration. On a thread, one that calls others is in several pieces, which are shorter."""
    longest_kernel: int | None = None
    """Its index, in the one row that has it."""


class Rows(NamedTuple):
    rows: list[Row]
    length: int
    ops: list[tuple[str, Kind]]


def choose(capture: AnalysedCapture) -> Rows:
    trace, window = capture.trace, capture.analysis.window
    start, end = (int(window.starts[0]), int(window.ends[-1])) if window.total else (0, 1)
    rows = []
    if steps := capture.analysis.steps:
        starts, ends = steps.starts[steps.is_steady] - start, steps.ends[steps.is_steady] - start
        rows.append(Row("steps", starts, ends, np.full(len(starts), STEP), ends - starts))

    kinds = trace.kinds
    lanes = _busiest_first(trace.lanes, start, end)
    streams = [lane for lane in lanes if lane.device]
    longest = max(streams, key=lambda lane: _longest_kernel(lane, kinds, start, end)[0], default=None)
    threads = [lane for lane in lanes if not lane.device][:_MOST_LANES]
    threads.sort(key=lambda lane: not lane.name.startswith("python"))
    names: Counter[str] = Counter()
    for lane in (*_choose_streams(streams, longest), *threads):
        name = words.shortened(printable(f"{lane.device or 'CPU'}: {lane.name}"[:100]), 44)
        names[name] += 1
        starts, ends, ops, wholes = _stream(lane) if lane.device else _thread(lane, kinds)
        keep = np.flatnonzero((ends > start) & (starts < end))
        label = name if names[name] == 1 else f"{name} ({names[name]})"
        row = Row(label, starts[keep] - start, ends[keep] - start, ops[keep], wholes[keep])
        if lane is longest:
            duration, index = _longest_kernel(lane, kinds, start, end)
            row = row._replace(longest_kernel=int(np.searchsorted(keep, index)) if duration else None)
        rows.append(row)
    # Left out in silence, these would seem to be missing from the capture.
    if elsewhere := [device for device in trace.devices if all(lane.device != device for lane in streams)]:
        who = words.listing(elsewhere) if len(elsewhere) < 3 else f"{len(elsewhere)} more GPUs"
        nothing = np.zeros(0, np.int64)
        name = f"{words.shortened(printable(who), 20)}: busy only at other times"
        rows.append(Row(name, nothing, nothing, nothing, nothing))
    return Rows(rows, end - start, list(trace.ops))


def _busiest_first(lanes: list[Lane], start: int, end: int) -> list[Lane]:
    """Without those that did nothing in this time."""
    shown = intervals.of([(start, end)])
    times = [int(intervals.within(shown, *lane.pieces[:2]).sum()) for lane in lanes]
    return [lane for time, lane in sorted(zip(times, lanes, strict=True), key=lambda pair: -pair[0]) if time]


def _longest_kernel(stream: Lane, kinds: Array, start: int, end: int) -> tuple[int, int]:
    """Its duration, which is 0 where there is none, and its index among the stream's pieces."""
    starts, ends, ops = stream.pieces
    durations = np.where((kinds[ops] == Kind.KERNEL) & (ends > start) & (starts < end), ends - starts, 0)
    return int(durations.max()), int(durations.argmax())


def _choose_streams(streams: list[Lane], needed: Lane | None) -> list[Lane]:
    """Each GPU's busiest stream comes before any GPU's second. They are listed by GPU."""
    seen: Counter[str | None] = Counter()
    turns = []
    for stream in streams:
        turns.append(-1 if stream is needed else seen[stream.device])
        seen[stream.device] += 1
    firsts = sum(turn <= 0 for turn in turns)
    chosen = sorted(range(len(streams)), key=turns.__getitem__)[: max(_MOST_LANES, min(firsts, _MOST_GPUS))]
    return sorted((streams[index] for index in sorted(chosen)), key=lambda lane: (len(lane.device or ""), lane.device))


def _stream(lane: Lane) -> tuple[Array, Array, Array, Array]:
    starts, ends, ops = lane.pieces
    return starts, ends, ops, ends - starts


def _thread(lane: Lane, kinds: Array) -> tuple[Array, Array, Array, Array]:
    """Its pieces, where a wait for input shows as one, and not as the layers that pass it on."""
    starts, ends, ops = lane.starts, lane.ends, lane.ops
    is_wait = kinds[ops] == Kind.INPUT
    if is_wait.any():
        waits = intervals.union(starts[is_wait], ends[is_wait])
        outside = intervals.within(waits, starts, ends) < ends - starts
        ops = np.r_[ops[outside], np.full(len(waits.starts), ops[is_wait][0])]
        starts, ends = np.r_[starts[outside], waits.starts], np.r_[ends[outside], waits.ends]
    piece_starts, piece_ends, events = intervals.innermost(starts, ends)
    return piece_starts, piece_ends, ops[events], (ends - starts)[events]
