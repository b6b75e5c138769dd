"""A capture as JSON. docs/reference.md lists the keys, which are never removed."""

from __future__ import annotations

from typing import Any

from ipygpu.profiling import advisors
from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.views.summary import summarise


def as_json(capture: AnalysedCapture) -> dict[str, Any]:
    analysis, notes = capture.analysis, capture.notes
    length = analysis.span[1] - analysis.span[0]
    return {
        "schema": 1,
        "bottleneck": capture.bottleneck,
        "summary": summarise(capture),
        "framework": capture.framework,
        "path": str(capture.path),
        "capture": {
            "duration_ms": _ms(length),
            "warm_up_ms": _ms(analysis.warm_up),
            "compile_ms": _ms(analysis.compile_time),
            "ended_by": notes.ended_by if notes else None,
        },
        "steps": _steps(analysis),
        "breakdown": {part: analysis.share(part) for part in analysis.parts},
        "devices": [
            {
                "name": device.name,
                "model": device.model,
                "busy_ms": _ms(device.busy),
                "idle_ms": _ms(length - device.busy),
                "busy_fraction": device.busy_share,
                "kernel_count": device.kernel_count,
            }
            for device in analysis.devices
        ],
        "top_ops": [
            {"name": op.name, "on": "device" if op.on_device else "host", "self_ms": _ms(op.time), "count": op.count}
            for op in analysis.top_ops
        ],
        "copies": [
            {"name": op.name, "total_ms": _ms(op.time), "count": op.count, "bytes": op.size} for op in analysis.copies
        ],
        "peak_memory": dict(capture.trace.peaks),
        "cpu": {
            "cores": notes.cores if notes else None,
            "cores_used": notes.cores_used if notes else None,
            "threads": list(capture.threads),
        },
        "findings": [finding.to_dict() for finding in advisors.advise(capture)],
    }


def _steps(analysis: Analysis) -> dict[str, Any] | None:
    if analysis.steps is None:
        return None
    durations = analysis.steps.durations
    return {
        "count": analysis.steps.count,
        "mean_ms": _ms(durations.mean()),
        "min_ms": _ms(durations.min()),
        "max_ms": _ms(durations.max()),
        "input_fraction": analysis.share("input"),
    }


def _ms(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1e6, 6)
