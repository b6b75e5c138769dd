"""The advisors for a cell that is limited by the GPU's kernels or by its copies."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.findings import Finding
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors.evidence import cpu_use, longest_op
from ipygpu.profiling.advisors.fixes import fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces.model import Kind


def transfer_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck == "transfer":
        evidence = (*longest_op(capture, "longest", Kind.TRANSFER), *cpu_use(capture))
        fix = fix_for(capture, Problem.SLOW_COPIES)
        yield Finding("transfer-bound", "warning", "Copies hold up the GPU.", evidence, fix, capture.framework)


def device_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck == "device":  # that is the aim, so it is no warning
        evidence = (*longest_op(capture, "top kernel", Kind.KERNEL), *cpu_use(capture))
        fix = fix_for(capture, Problem.BUSY_GPU)
        yield Finding("device-bound", "info", "The GPU is kept busy.", evidence, fix, capture.framework)
