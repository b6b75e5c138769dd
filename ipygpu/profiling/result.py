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
from ipygpu.profiling import advisors
from ipygpu.profiling.analysis.breakdown import Bottleneck, analyse
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces import files, notes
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

    def _load(
        self,
        path: Path,
        on_progress: OnProgress,
        why_no_gpu_events: Callable[[Sequence[str]], Finding | None] | None = None,
    ) -> None:
        last_shown = time.monotonic()

        def show_progress(share: float) -> None:
            nonlocal last_shown
            if on_progress and time.monotonic() - last_shown > _QUIET_SECONDS:
                last_shown = time.monotonic()
                on_progress(Page(Mark("pending", f"Reading {path.name}: {min(share, 1):.0%}")))

        trace, saved_notes = files.read(path, show_progress), notes.load(path)
        capture = AnalysedCapture(path, trace, analyse(trace, skip_set_up=saved_notes is not None), saved_notes)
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
        """The capture's file."""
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
        return as_json(self._capture)

    def figure(self) -> Figure:
        """The timeline, as a plotly figure."""
        from ipygpu.display.figures import Figure

        timeline = self._timeline()
        return Figure(timeline.plotly()).with_fallback(timeline.picture(), "<timeline>")

    def tensorboard(self, *, height: int = 800) -> None:
        """Show this capture in the real TensorBoard, `height` pixels tall. For PyTorch, name the file for Perfetto."""
        from ipygpu.profiling import tensorboard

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
        return build_page(self._loaded)

    def _show(self, *, hint: bool = False) -> None:
        from IPython.display import display

        from ipygpu.display import screen
        from ipygpu.display.figures import PLOTLY

        shown, page = screen.current(), self._page()
        if hint:
            viewer = "Perfetto" if self._capture.trace.format is TraceFormat.KINETO else "TensorBoard"
            page = replace(page, marks=(Mark("info", f"To open it in {viewer}: %gpuprofile --tensorboard"),))
        shown.show(page)
        if self._loaded and isinstance(shown, screen.Notebook) and (timeline := self._timeline()):
            display({PLOTLY: timeline.plotly(), "text/html": timeline.picture(), "text/plain": "<timeline>"}, raw=True)

    def _ipython_display_(self) -> None:
        self._show()


def load(path: str | os.PathLike[str], on_progress: OnProgress = None) -> Profile:
    profile = Profile()
    profile._load(files.find(path), on_progress)
    return profile
