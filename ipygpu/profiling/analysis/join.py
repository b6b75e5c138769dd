"""Joining a cell's samples with its trace. After the capture, a stack is taken to do what it was seen to do in it."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling import profilers
from ipygpu.profiling.analysis import launches, layers, startup
from ipygpu.profiling.analysis.samples import Samples, spans_of
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.cell import Cell
from ipygpu.profiling.traces.intervals import Array, Spans, common, without
from ipygpu.profiling.traces.model import Kind, Trace

_SAMPLING_ERROR = 1.5


@dataclass(frozen=True)
class _Captured:
    """The trace, on the cell's clock."""

    span: Spans
    device: Spans
    communication: Spans
    transfer: Spans
    startup: Spans
    host: Spans
    busy: Spans
    ahead: Spans
    """Work that runs while Python carries on."""
    blocked: Spans
    calls: Spans

    @classmethod
    def of(cls, cell: Cell, trace: Trace) -> _Captured:
        if trace.clock_offset is None:
            return cls(*[intervals.of([])] * len(fields(cls)))
        profiler, work = profilers.get(trace.framework), layers.of(trace, trace.devices)
        host, taken = trace.during(Kind.OP, Kind.LAUNCH), intervals.joined(work.busy, work.communication)
        on_its_clock = {
            "device": work.device,
            "communication": work.communication,
            "transfer": work.transfer,
            "startup": without(startup.find(trace), taken),
            "host": without(host, taken),
            "busy": work.busy,
            "ahead": host if not trace.devices and profiler.runs_ahead_on_cpu else work.busy,
            "blocked": launches.blocked(trace),
            "calls": trace.while_running(profiler.is_call),
        }
        span = intervals.of([(cell.details.captured_from, cell.details.captured_to)])
        return cls(
            span, **{name: intervals.shifted(spans, -trace.clock_offset) for name, spans in on_its_clock.items()}
        )


class Join:
    def __init__(
        self, cell: Cell, samples: Samples, trace: Trace, counted: Spans, waited: Spans, judged: Spans, steps: Array
    ) -> None:
        """`counted` is the cell without its warm-up. `judged` is the part of that which `steps` make up, or all."""
        self._cell, self._samples, self._counted, self._waited, self._judged = cell, samples, counted, waited, judged
        self._captured = captured = _Captured.of(cell, trace)
        self.span = captured.span
        self._compiling = without(samples.during(Activity.COMPILE), waited)
        self._is_call = np.isin(samples.activities, (Activity.FRAMEWORK, Activity.WAIT))

        # What the shares are learned from. If only warm-up was captured, that is better than nothing.
        examples = steps if self._count_captured(steps) else cell.steps
        self._example = (
            common(self.span, spans_of(examples)) if len(steps) and self._count_captured(examples) else self.span
        )
        self._scale = int(steps[:, 2].sum()) / max(1, self._count_captured(examples))

        blocked = intervals.joined(without(captured.blocked, waited), samples.during(Activity.WAIT))
        self._waiting_share = self._share(common(blocked, captured.ahead), self.span)
        is_unseen_wait = (samples.own(self.span) == 0) & (samples.activities == Activity.WAIT)
        self._waiting_share[is_unseen_wait] = bool(captured.ahead.total)

    def _count_captured(self, steps: Array) -> int:
        return int(steps[intervals.within(self.span, steps[:, 0], steps[:, 1]) > 0, 2].sum())

    def _share(self, layer: Spans, example: Spans) -> Array:
        share: Array = self._samples.own(common(layer, example)) / self._samples.own(example).clip(1)
        return share

    def _share_or_usual(self, layer: Spans, example: Spans) -> Array:
        """A call into the framework that was not captured is taken to be like those that were."""
        samples, span = self._samples, without(self.span, self._compiling)
        usual = samples.own(common(layer, span))[self._is_call].sum() / max(1, samples.own(span)[self._is_call].sum())
        return np.where(self._is_call & (samples.own(example) == 0), usual, self._share(layer, example))

    def parts(self) -> dict[str, Array]:
        """By part, the time of each of the cell's own stacks."""
        samples, captured = self._samples, self._captured
        work = {name: getattr(captured, name) for name in ("device", "communication", "transfer", "host")}
        parts = {name: np.zeros(len(samples.activities)) for name in work}
        stalls = {
            "startup": captured.startup,  # it does not come back, so only what was captured counts
            "input": without(self._waited, captured.startup),
            "compile": without(self._compiling, captured.startup),
        }
        rest = without(intervals.joined(self._judged, self._example), intervals.joined(*stalls.values()))
        for part, spans in (stalls | {"other": rest}).items():
            time, example = samples.own(common(spans, self._judged)), common(spans, self._example)
            parts[part] = time.copy()
            for name, layer in work.items():
                if part == "other":
                    covered = time * self._share_or_usual(layer, example)
                    covered = np.where(self._follows_the_gpu, covered, self._bounded(covered, layer, example))
                else:  # only work that runs ahead can hide a stall
                    hiding = common(layer, captured.ahead)
                    covered = self._bounded(time * self._share(hiding, example), hiding, example)
                parts[name] += covered
                parts[part] -= covered
        return parts

    @property
    def _follows_the_gpu(self) -> Array:
        """The stacks that take longer when the GPU has more to do."""
        follows: Array = self._is_call | (self._waiting_share > 0.5)
        return follows

    def _bounded(self, covered: Array, layer: Spans, example: Spans) -> Array:
        """A line that slows down later hides no more of the GPU's work than there is in a step."""
        most = self._samples.own(common(layer, example)) * self._scale
        return np.where(covered > _SAMPLING_ERROR * most, most, covered) if self._scale else covered

    def measures(self, warming: Spans, parts: dict[str, Array]) -> dict[str, Array]:
        """The fields of a `Line`, for each stack."""
        samples, captured, waited, judged = self._samples, self._captured, self._waited, self._judged
        seen = common(captured.span, self._counted)

        def followed(spans: Spans) -> Array:
            own, moved = samples.followed(spans, waited)
            return own + moved

        own, moved = samples.followed(self._counted, waited)
        time, stacks = own + moved, self._cell.details.stacks
        cpu_shares = np.array([np.nan if stack.cpu_share is None else stack.cpu_share for stack in stacks], float)
        idle = without(seen, captured.busy)
        for_input = followed(common(judged, waited))
        return {
            "time": time,
            "with_calls": samples.own(self._counted) + moved,
            "warm_up": followed(warming),
            "judged": followed(judged),
            "input": for_input,
            "loading": for_input * np.array([stack.makes_batch for stack in stacks], bool),
            "compile": samples.own(common(self._counted, self._compiling)),
            "python": np.where(samples.activities == Activity.PYTHON, parts["other"], 0),
            "host": parts["other"] + parts["host"],
            "waiting": own * self._waiting_share,
            "captured": followed(seen),
            "gpu_idle": followed(idle),
            "calls": samples.own(common(captured.calls, seen)),
            "watched": time * ~np.isnan(cpu_shares),
            "computing": time * np.nan_to_num(cpu_shares),
            "in_bytecode": time * np.array([stack.bytecode_share for stack in stacks], float),
        }
