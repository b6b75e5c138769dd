"""Advisors for a capture that has no work on a GPU in it."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors.evidence import profiler_errors
from ipygpu.profiling.advisors.fixes import fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture

_NO_EVENTS = (Evidence("GPU events", "none"),)
_HELD_BACK = "The framework's profiler did not run, so there are no GPU events."
_RUN_THE_CHECK = Fix(
    "If the code ran on the GPU, then NVIDIA's profiling library, CUPTI, failed. Run %gpucheck --run to see why."
)
_CHECK_THE_KERNEL = Fix("If you expected a GPU to be used, run %gpucheck to see whether this kernel can use one.")


def counter_mode(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.has_only_counters:
        facts = (
            Evidence(
                "kernels", f"{capture.trace.counted_kernels:,}, each with hardware counters and no time of its own"
            ),
            Evidence(
                "effect", "reading the counters slows each launch, so the CPU's times are not the usual ones either"
            ),
        )
        fix = Fix("For times, take another capture without hardware counters.")
        title = "This capture holds hardware counters in place of the kernels' times."
        yield Finding("counter-mode", "info", title, facts, fix, capture.framework)


def no_gpu_events(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.misses_gpu and not (capture.has_only_counters or capture.trace.untimed_on_device):
        title = "A GPU was in use, but the capture has no GPU events." if capture.has_trace else _HELD_BACK
        fix = capture.why_no_gpu.fix if capture.why_no_gpu else _RUN_THE_CHECK
        yield Finding("no-gpu-events", "error", title, _reasons(capture), fix, capture.framework)


def unused_gpu(capture: AnalysedCapture) -> Iterator[Finding]:
    if _ran_on_cpu(capture) and _had_gpu(capture):
        title, evidence = "There is a GPU, but nothing in this capture ran on it.", (*_NO_EVENTS, *_reasons(capture))
        yield Finding("cpu-only", "warning", title, evidence, fix_for(capture, Problem.UNUSED_GPU), capture.framework)


def no_gpu(capture: AnalysedCapture) -> Iterator[Finding]:
    if not _ran_on_cpu(capture) or _had_gpu(capture):
        return
    cause = capture.why_no_gpu
    reason = "there is no GPU here" if cause and cause.code == "no-gpu" else "no GPU did any work"
    title = f"This is a profile of the CPU: {reason}."
    fix = cause.fix if cause else _CHECK_THE_KERNEL
    yield Finding("cpu-only", "info", title, _reasons(capture) or _NO_EVENTS, fix, capture.framework)


def _ran_on_cpu(capture: AnalysedCapture) -> bool:
    return capture.has_trace and not (capture.analysis.devices or capture.misses_gpu)


def _had_gpu(capture: AnalysedCapture) -> bool:
    started_gpu = capture.notes and capture.notes.used_gpu
    return bool(started_gpu or (capture.profiler.lists_unused_gpus and capture.trace.gpus))


def _reasons(capture: AnalysedCapture) -> tuple[Evidence, ...]:
    cause = capture.why_no_gpu
    from_doctor = (Evidence("cause", cause.title), *cause.evidence) if cause else ()
    return (*from_doctor, *profiler_errors(capture))
