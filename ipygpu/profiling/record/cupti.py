"""What a capture asks of the doctor: will the GPU be in it, and if not, why not?"""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu import session
from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.doctor.diagnosis import diagnose
from ipygpu.findings import Finding

_HELD_BACK = (
    "The cell runs now, and its lines and steps are timed. The framework's profiler stays off, so that you can still "
    "repair CUPTI without a restart. To capture the operations on the CPU instead, run the cell again as it is."
)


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


def may_start_without(framework: str, fault: Finding) -> bool:
    """A profiler tries to load CUPTI only once. So where the user can act on a warning, it is not started at first."""
    current = session.current()
    is_held_back = framework not in current.warned_about_cupti and current.shell is not None
    current.warned_about_cupti.add(framework)
    headline = Mark("warning", "NVIDIA's profiling library, CUPTI, won't load, so a capture has no GPU events.")
    screen.current().show(Page(headline, _HELD_BACK if is_held_back else "", findings=(fault,)))
    return not is_held_back


def why_no_gpu_events(framework: str | None, profiler_errors: Sequence[str]) -> Finding | None:
    """For a capture that was just taken, where the doctor can tell."""
    diagnosis = session.current().profiler_diagnoses.get(framework or "")
    return diagnosis.why_no_gpu_events(profiler_errors) if diagnosis else None
