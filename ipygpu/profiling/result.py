"""The result of a capture, or of opening one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding
from ipygpu.frameworks.base.profiler import TraceFormat
from ipygpu.profiling import advisors, loading, reruns
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.comparison import Change, Run
from ipygpu.profiling.analysis.split import Bottleneck
from ipygpu.profiling.traces import runs
from ipygpu.profiling.views import comparison
from ipygpu.profiling.views.as_json import as_json
from ipygpu.profiling.views.page import build_page
from ipygpu.profiling.views.summary import summarise
from ipygpu.results import Showable

if TYPE_CHECKING:
    from ipygpu.display.figures import Figure
    from ipygpu.profiling.views.timeline import Timeline

OnProgress = Callable[[Page], None] | None
_QUIET_SECONDS = 0.5


class Profile(Showable):
    """Why some code is slow. From `with ipygpu.profile()`, it is filled when the block ends."""

    _loaded: AnalysedCapture | None = None
    _since_last_run: Change | None = None

    def _load(
        self,
        source: Path | runs.Run,
        on_progress: OnProgress,
        why_no_gpu_events: Callable[[Sequence[str]], Finding | None] | None = None,
    ) -> None:
        last_shown = time.monotonic()

        def show_progress(path: Path, share: float) -> None:
            nonlocal last_shown
            if on_progress and time.monotonic() - last_shown > _QUIET_SECONDS:
                last_shown = time.monotonic()
                on_progress(Page(Mark("pending", f"Reading {path.name}: {min(share, 1):.0%}")))

        run = runs.Run((runs.Member(source),)) if isinstance(source, Path) else source
        capture = loading.load_run(run, show_progress)
        if why_no_gpu_events:
            capture = replace(capture, why_no_gpu=why_no_gpu_events(capture.profiler_errors))
        self._loaded = capture

    @property
    def _capture(self) -> AnalysedCapture:
        if self._loaded is None:
            raise IpygpuError("This profile is empty: its `with` block has not ended yet, or captured nothing.")
        return self._loaded

    @property
    def path(self) -> Path:
        """The capture's file. For a run of several ranks, it is that of the rank which the result is about."""
        return self._capture.path

    @property
    def bottleneck(self) -> Bottleneck:
        return self._capture.bottleneck

    @property
    def summary(self) -> str:
        return summarise(self._capture)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return advisors.advise(self._capture)

    def to_dict(self) -> dict[str, Any]:
        return as_json(self._capture, self._since_last_run)

    def compare(self, before: Profile | str | os.PathLike[str]) -> Comparison:
        """Say what changed since `before`, which is an earlier profile or the path of one."""
        if not isinstance(before, Profile | str | os.PathLike):
            raise IpygpuError(
                f"A profile can be compared with another or with a path, not with a {type(before).__name__}."
            )
        earlier = before if isinstance(before, Profile) else load(before)
        return Comparison(Change(Run.of(earlier._capture), Run.of(self._capture)))

    def _compare_with_last_run(self, cell_id: str | None, source: str) -> None:
        run = Run.of(self._capture)
        last = reruns.swap(cell_id, source, run)
        if last and (change := Change(last, run)).obstacle is None:
            self._since_last_run = change

    def figure(self) -> Figure:
        """The timeline, as a plotly figure."""
        from ipygpu.display.figures import Figure

        timeline = self._timeline()
        return Figure(timeline.plotly()).with_fallback(timeline.picture(), "<timeline>")

    def tensorboard(self, *, height: int = 800) -> None:
        """Show this capture in the real TensorBoard, `height` pixels tall. For PyTorch, name the file for Perfetto."""
        from ipygpu.profiling import tensorboard

        if not self._capture.has_trace:
            raise IpygpuError("No framework's profiler ran in this capture, so TensorBoard has nothing to show.")
        tensorboard.show(self._capture, height)

    def to_html(self) -> str:
        timeline = self._timeline()
        return super().to_html() + (timeline.picture() if timeline else "")

    def _timeline(self) -> Timeline:
        from ipygpu.profiling.views.timeline import Timeline

        return Timeline(self._capture)

    def _page(self) -> Page:
        if self._loaded is None:
            return Page(Mark("pending", "This profile has no capture yet."))
        return build_page(self._loaded, self._since_last_run)

    def _show(self, *, hint: bool = False) -> None:
        from ipygpu.display import figures, screen

        shown, page = screen.current(), self._page()
        if hint and self._capture.trace.format in (TraceFormat.KINETO, TraceFormat.XPLANE):
            viewer = "Perfetto" if self._capture.trace.format is TraceFormat.KINETO else "TensorBoard"
            page = replace(
                page, marks=(*page.marks, Mark("info", f"To open it in {viewer}: %gpuprofile --tensorboard"))
            )
        shown.show(page)
        if self._loaded and isinstance(shown, screen.Notebook) and (timeline := self._timeline()):
            figures.show(timeline.plotly(), timeline.picture(), "<timeline>")

    def _ipython_display_(self) -> None:
        self._show()


class Comparison(Showable):
    """What changed between two profiles."""

    def __init__(self, change: Change) -> None:
        self._change = change

    @property
    def speedup(self) -> float | None:
        """Above 1 if the later one is faster. It is None if the two can't be compared."""
        return self._change.speedup

    @property
    def is_clear(self) -> bool:
        """Whether the change is larger than the steps' spread."""
        return self._change.is_clear

    @property
    def summary(self) -> str:
        return comparison.summarise(self._change)

    def to_dict(self) -> dict[str, Any]:
        return comparison.as_json(self._change)

    def _page(self) -> Page:
        return comparison.build_page(self._change)


def load(path: str | os.PathLike[str], on_progress: OnProgress = None) -> Profile:
    profile = Profile()
    profile._load(runs.find(path), on_progress)
    return profile
