"""A capture with its analysis and its notes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ipygpu.findings import Finding
from ipygpu.frameworks.base.profiler import Profiler
from ipygpu.profiling import profilers
from ipygpu.profiling.analysis.breakdown import Analysis, Bottleneck
from ipygpu.profiling.traces.model import Kind, Trace
from ipygpu.profiling.traces.notes import Notes


@dataclass(frozen=True)
class AnalysedCapture:
    """Everything that is known of one capture. The advisors and the views read this."""

    path: Path
    trace: Trace
    analysis: Analysis
    notes: Notes | None
    why_no_gpu: Finding | None = None
    """Why the GPU is absent, where the doctor could tell."""

    @property
    def framework(self) -> str | None:
        return self.notes.framework if self.notes else self.trace.framework

    @property
    def profiler(self) -> Profiler:
        return profilers.get(self.framework)

    @property
    def profiler_errors(self) -> tuple[str, ...]:
        logged = self.notes.profiler_errors if self.notes else ()
        return (*self.trace.profiler_errors, *logged)

    @property
    def misses_gpu(self) -> bool:
        """Whether a GPU was in use, although the capture has none of its events."""
        if self.analysis.devices:
            return False
        if self.notes and not self.notes.used_gpu:
            return False
        launched = any(kind == Kind.LAUNCH for _, kind in self.trace.ops)
        allocated = any(name.startswith("GPU") for name in self.trace.peaks)
        logged_about_cupti = bool(self.notes and self.notes.profiler_errors)
        names_cupti = any("cupti" in line.lower() for line in self.trace.profiler_errors)
        return launched or allocated or logged_about_cupti or names_cupti

    @property
    def bottleneck(self) -> Bottleneck:
        return self.analysis.bottleneck(misses_gpu=self.misses_gpu)

    @property
    def threads(self) -> tuple[float, ...]:
        return self.notes.threads if self.notes and self.notes.threads else self.analysis.threads
