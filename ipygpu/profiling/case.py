"""A capture with its analysis and its notes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ipygpu.findings import Finding
from ipygpu.profiling.analysis import Analysis, Bottleneck
from ipygpu.profiling.notes import Notes
from ipygpu.profiling.trace import Kind, Trace


@dataclass(frozen=True)
class Case:
    """Everything that is known of one capture."""

    path: Path
    trace: Trace
    analysis: Analysis
    notes: Notes | None
    cause: Finding | None = None
    """Why the GPU is absent, where the doctor could tell."""

    @property
    def framework(self) -> str | None:
        return self.notes.framework if self.notes else self.trace.framework

    @property
    def misses_gpu(self) -> bool:
        if self.analysis.devices:
            return False
        if self.notes and not self.notes.used_gpu:
            return False
        launched = any(kind == Kind.LAUNCH for _, kind in self.trace.ops)
        allocated = any(name.startswith("GPU") for name in self.trace.peaks)
        return launched or allocated or any("cupti" in line.lower() for line in self.trace.complaints)

    @property
    def bottleneck(self) -> Bottleneck:
        return self.analysis.bottleneck(misses_gpu=self.misses_gpu)

    @property
    def threads(self) -> tuple[float, ...]:
        return self.notes.threads if self.notes and self.notes.threads else self.analysis.threads
