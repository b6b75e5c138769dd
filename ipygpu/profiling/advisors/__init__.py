"""An advisor is a pure function from an analysed capture to findings. To add one, write it and list it here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ipygpu.findings import Finding
from ipygpu.profiling.advisors import compiling, coverage, device, host, missing_gpu, slow_input
from ipygpu.profiling.analysis.capture import AnalysedCapture

Advisor = Callable[[AnalysedCapture], Iterable[Finding]]

# In the order in which their findings are shown.
ADVISORS: tuple[Advisor, ...] = (
    missing_gpu.no_gpu_events,
    missing_gpu.unused_gpu,
    missing_gpu.no_gpu,
    slow_input.input_bound,
    slow_input.first_epoch,
    device.transfer_bound,
    compiling.compile_bound,
    device.device_bound,
    host.host_bound,
    coverage.capture_incomplete,
    coverage.outside_steps,
    coverage.steps_not_typical,
    coverage.no_steps,
)


def advise(capture: AnalysedCapture) -> tuple[Finding, ...]:
    return tuple(finding for advisor in ADVISORS for finding in advisor(capture))
