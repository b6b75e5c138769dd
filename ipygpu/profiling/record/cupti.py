"""What a capture asks of the doctor: will the GPU be in it, and if not, why not?"""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu import session
from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.doctor.diagnosis import diagnose
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding


def find_fault(framework: str) -> Finding | None:
    """The reason that CUPTI would not load. Once there is none, it is not looked for again."""
    clear = session.current().profiler_diagnoses
    if framework in clear:
        return None
    diagnosis = diagnose(framework)
    # The user's shell is slow to ask, so it is asked only when CUPTI is missing: it may know where CUPTI is.
    if diagnosis.cupti_fault and (fault := diagnose(framework, shell=True).cupti_fault):
        return fault
    clear[framework] = diagnosis
    return None


def warn(framework: str, fault: Finding) -> None:
    """A profiler tries to load CUPTI only once. So where the user can act on the warning, the first capture stops."""
    current = session.current()
    is_first = framework not in current.warned_about_cupti
    current.warned_about_cupti.add(framework)
    headline = Mark("warning", "NVIDIA's profiling library, CUPTI, won't load, so a capture has no GPU events.")
    screen.current().show(Page(headline, findings=(fault,)))
    if is_first and current.shell:
        raise IpygpuError(
            "Nothing was captured. Repair CUPTI now, because after the first capture a repair needs a restart, "
            "and then run this cell again. To capture only the CPU, run it again without the repair."
        )


def why_no_gpu_events(framework: str, profiler_errors: Sequence[str]) -> Finding | None:
    """For a capture that was just taken, where the doctor can tell."""
    diagnosis = session.current().profiler_diagnoses.get(framework)
    return diagnosis.why_no_gpu_events(profiler_errors) if diagnosis else None
