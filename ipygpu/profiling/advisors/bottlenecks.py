"""One advisor for each bottleneck."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import duration, percent
from ipygpu.findings import Evidence, Finding, Severity
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors.evidence import cpu_use, longest_op
from ipygpu.profiling.advisors.fixes import fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces.model import Kind

_MOSTLY_PYTHON_SHARE = 0.8
_SHORT_KERNEL_NS = 30_000


def input_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "input":
        return
    analysis = capture.analysis
    waited = analysis.parts["input"]
    waiting = f"{duration(waited / analysis.steps.count)} a step" if analysis.steps else duration(waited)
    evidence = [
        Evidence("waiting", waiting),
        *longest_op(capture, "slowest stage", Kind.PIPELINE),
        *capture.profiler.input_evidence([op.name for op in analysis.top_ops]),
    ]
    yield _finding(capture, Problem.SLOW_INPUT, "The input pipeline can't keep up.", evidence)


def transfer_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck == "transfer":
        evidence = longest_op(capture, "longest", Kind.TRANSFER)
        yield _finding(capture, Problem.SLOW_COPIES, "Copies hold up the GPU.", evidence)


def compile_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "compile":
        return
    steps = capture.analysis.steps
    evidence = [Evidence("compiling", f"{duration(capture.analysis.compile_time)} in all")]
    if steps and steps.compiling > 1:
        title = f"The code compiles again in {steps.compiling} of {steps.count} steps."
        yield _finding(capture, Problem.RECOMPILING, title, evidence)
    else:
        yield _finding(capture, Problem.WARM_UP, "The capture is mostly warm-up.", evidence)


def device_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck == "device":
        evidence = longest_op(capture, "top kernel", Kind.KERNEL)
        yield _finding(capture, Problem.BUSY_GPU, "The GPU is kept busy.", evidence, "info")  # that is the aim


def host_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "host":
        return
    analysis = capture.analysis
    if not analysis.devices and analysis.cpu_computes:
        evidence = longest_op(capture, "top operation", Kind.OP)
        yield _finding(capture, Problem.BUSY_CPU, "The arithmetic runs on the CPU.", evidence)
        return

    kernels = sum(device.kernel_count for device in analysis.devices)
    mean_kernel_ns = sum(device.busy for device in analysis.devices) / max(1, kernels)
    evidence = [Evidence("kernels", f"{kernels:,}, of {duration(mean_kernel_ns)} on average")] if kernels else []
    evidence.append(Evidence("between operations", f"{percent(analysis.share('other'))} of the time"))
    if analysis.share("other") >= _MOSTLY_PYTHON_SHARE:
        title = "The time goes on code that the profiler does not see."
        yield _finding(capture, Problem.SLOW_PYTHON, title, evidence)
        return

    if kernels and mean_kernel_ns < _SHORT_KERNEL_NS:
        title = "The kernels are so small that launching them takes longer than running them."
    else:
        title = "Python takes longer to start the operations than they take to run."
    evidence += longest_op(capture, "top on the CPU", Kind.OP, Kind.LAUNCH)
    yield _finding(capture, Problem.LAUNCH_OVERHEAD, title, evidence)


def _finding(
    capture: AnalysedCapture, problem: Problem, title: str, evidence: list[Evidence], severity: Severity = "warning"
) -> Finding:
    code, fix = f"{capture.bottleneck}-bound", fix_for(capture, problem)
    return Finding(code, severity, title, (*evidence, *cpu_use(capture)), fix, capture.framework)
