"""A capture as JSON. docs/reference.md lists the keys, which are never removed."""

from __future__ import annotations

from typing import Any

from ipygpu.profiling import advisors
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.communication import Communication
from ipygpu.profiling.analysis.comparison import Change
from ipygpu.profiling.analysis.kernels import Kernels
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.analysis.ranks import Rank, Ranks
from ipygpu.profiling.analysis.split import PARTS, Split
from ipygpu.profiling.analysis.whole_cell import CellAnalysis
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.views import comparison
from ipygpu.profiling.views.formats import milliseconds as _ms
from ipygpu.profiling.views.summary import summarise

_MOST_LINES = 500
_BREAKDOWN = {
    "device": ("device",),
    "transfer": ("transfer", "communication"),
    "input": ("input",),
    "compile": ("compile",),
    "host": ("host", "startup"),
    "other": ("other",),
}


def as_json(capture: AnalysedCapture, since_last_run: Change | None) -> dict[str, Any]:
    analysis, notes = capture.analysis, capture.notes
    length = analysis.span[1] - analysis.span[0]
    split = analysis.split if capture.has_trace else capture.split
    return {
        "schema": 1,
        "bottleneck": capture.bottleneck,
        "summary": summarise(capture),
        "framework": capture.framework,
        "path": str(capture.path),
        "taken": capture.taken.isoformat(timespec="seconds"),
        "capture": {
            "duration_ms": _ms(length),
            "warm_up_ms": _ms(analysis.warm_up),
            "compile_ms": _ms(analysis.compile_time),
            "ended_by": notes.ended_by if notes else None,
        },
        "events_left_out": capture.trace.untimed,
        "steps": _captured_steps(analysis) if capture.has_trace or not capture.cell else _cell_steps(capture.cell),
        **_breakdowns(split),
        "cell": _cell(capture, capture.cell) if capture.cell else None,
        "lines": [_line(line, has_idle_times=capture.has_idle_times) for line in capture.lines[:_MOST_LINES]],
        "comparison": comparison.as_json(since_last_run, "the last run") if since_last_run else None,
        "devices": [
            {
                "name": device.name,
                "model": device.model,
                "busy_ms": _ms(device.busy),
                "idle_ms": _ms(length - device.busy),
                "busy_fraction": device.busy_share,
                "kernel_count": device.kernel_count,
                "compute_ms": _ms(device.computing),
                "communication_ms": _ms(device.communicating),
                "exposed_communication_ms": _ms(device.exposed),
            }
            for device in analysis.devices
        ],
        "gpu_idle_ms": {cause.value: _ms(spans.total) for cause, spans in capture.idle.items()} or None,
        "kernels": _kernels(capture.kernels) if capture.kernels.count else None,
        "communication": _communication(capture.communication) if capture.communication else None,
        **_ranks(capture.ranks),
        "top_ops": [
            {"name": op.name, "on": "device" if op.on_device else "host", "self_ms": _ms(op.time), "count": op.count}
            for op in capture.operations.top_ops
        ],
        "copies": [
            {"name": op.name, "total_ms": _ms(op.time), "count": op.count, "bytes": op.size}
            for op in capture.operations.copies
        ],
        "peak_memory": dict(capture.trace.peaks),
        "cpu": {
            "cores": notes.cores if notes else None,
            "cores_used": notes.cores_used if notes else None,
            "threads": list(capture.threads),
        },
        "findings": [finding.to_dict() for finding in advisors.advise(capture)],
    }


def _breakdowns(split: Split) -> dict[str, dict[str, float]]:
    return {
        "breakdown": {key: split.share(*parts) for key, parts in _BREAKDOWN.items()},
        "parts": {part: split.share(part) for part in PARTS},
    }


def _communication(found: Communication) -> dict[str, Any]:
    times = {"total_ms": found.time, "exposed_ms": found.exposed, "hidden_ms": found.hidden}
    return {"count": found.count, **{key: _ms(time) for key, time in times.items()}}


def _kernels(kernels: Kernels) -> dict[str, Any]:
    return {
        "count": kernels.count,
        "mean_ms": _ms(kernels.mean),
        "precision": kernels.precision,
        "matrix_fraction": kernels.matrix_time / kernels.time,
        "tensor_core_fraction": kernels.tensor_core_share,
        "is_compiled": kernels.is_compiled,
        "is_graphed": kernels.is_graphed,
    }


def _ranks(ranks: Ranks | None) -> dict[str, Any]:
    return {
        "ranks": [_rank(rank) for rank in ranks.read] if ranks else None,
        "stragglers": [rank.number for rank in ranks.stragglers] if ranks else [],
        "missing_ranks": ranks.missing if ranks else [],
        "unreadable_ranks": list(ranks.unreadable) if ranks else [],
    }


def _rank(rank: Rank) -> dict[str, Any]:
    return {
        "rank": rank.number,
        "host": rank.host,
        "path": str(rank.path),
        "bottleneck": rank.bottleneck,
        "step_ms": _ms(rank.time if rank.split.steps else None),
        "collectives_ms": _ms(rank.in_collectives),
        **_breakdowns(rank.split),
    }


def _steps(count: int, mean: float, times: Array, input_share: float) -> dict[str, Any]:
    figures = {"mean_ms": _ms(mean), "min_ms": _ms(times.min()), "max_ms": _ms(times.max())}
    return {"count": count, **figures, "input_fraction": input_share}


def _captured_steps(analysis: Analysis) -> dict[str, Any] | None:
    steps = analysis.steps
    return (
        _steps(steps.count, steps.durations.mean(), steps.durations, analysis.split.share("input")) if steps else None
    )


def _cell_steps(cell: CellAnalysis) -> dict[str, Any] | None:
    if cell.mean_step is None:
        return None
    waited = cell.split.parts["input"] - (0 if cell.split.steps else cell.outside_input)
    share = min(1.0, max(0, waited) / max(1, cell.mean_step * cell.step_count))
    return _steps(cell.step_count, cell.mean_step, cell.step_times, share)


def _cell(capture: AnalysedCapture, cell: CellAnalysis) -> dict[str, Any]:
    return {
        "duration_ms": _ms(cell.duration),
        "set_up_ms": _ms(cell.cell.details.set_up_ns),
        "warm_up_ms": _ms(cell.warm_up),
        "outside_steps_ms": _ms(cell.outside),
        "steps": _cell_steps(cell),
        **_breakdowns(cell.split),
        "is_capture_typical": capture.is_typical if capture.has_trace else None,
        "samples_per_step": capture.samples_per_step,
        "samples_per_second": capture.samples_per_second,
    }


def _line(line: Line, *, has_idle_times: bool) -> dict[str, Any]:
    place = line.place  # an annotation has no file
    return {
        "file": place.file or None,
        "line": place.line if place.file else None,
        "function": place.function.rpartition(".")[2] if place.file else place.function,
        "source": line.source.strip(),
        "ms": _ms(line.time),
        "gpu_idle_ms": _ms(line.gpu_idle if has_idle_times and (line.captured or not line.time) else None),
        "captured_ms": _ms(line.captured),
        "with_calls_ms": _ms(line.with_calls),
        "waiting_ms": _ms(line.waiting),
        "warm_up_ms": _ms(line.warm_up),
    }
