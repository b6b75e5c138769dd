"""An advisor is a pure function from an analysed capture to findings. To add one, write it and list it here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ipygpu.findings import Finding
from ipygpu.profiling.advisors import (
    communication,
    compiling,
    coverage,
    device,
    host,
    idle_gpu,
    missing_gpu,
    slow_input,
)
from ipygpu.profiling.analysis.capture import AnalysedCapture

Advisor = Callable[[AnalysedCapture], Iterable[Finding]]

# In the order in which their findings are shown.
ADVISORS: tuple[Advisor, ...] = (
    missing_gpu.counter_mode,
    missing_gpu.no_gpu_events,
    missing_gpu.unused_gpu,
    missing_gpu.no_gpu,
    communication.stragglers,
    slow_input.input_bound,
    slow_input.first_epoch,
    device.startup_bound,
    compiling.compile_bound,
    device.device_bound,
    host.host_bound,
    device.transfer_bound,
    communication.communication_bound,
    idle_gpu.gpu_idle,
    device.pageable_copies,
    communication.ranks_missing,
    coverage.events_left_out,
    coverage.capture_incomplete,
    coverage.outside_steps,
    coverage.steps_not_typical,
    coverage.no_steps,
)


def advise(capture: AnalysedCapture) -> tuple[Finding, ...]:
    return tuple(finding for advisor in ADVISORS for finding in advisor(capture))
