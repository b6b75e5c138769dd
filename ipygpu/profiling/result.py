"""The result of a capture, or of opening one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipygpu.display.page import Mark, Page
from ipygpu.display.showable import Showable
from ipygpu.errors import IpygpuError
from ipygpu.findings import Finding
from ipygpu.profiling import advice, analysis, notes, readers, view
from ipygpu.profiling.analysis import Bottleneck
from ipygpu.profiling.case import Case

if TYPE_CHECKING:
    from ipygpu.display.figures import Figure
    from ipygpu.profiling.timeline import Timeline

OnProgress = Callable[[Page], None] | None
_QUIET_SECONDS = 0.5


def _ms(nanoseconds: float) -> float:
    return round(float(nanoseconds) / 1e6, 6)


class Profile(Showable):
    """Why some code is slow. From `with ipygpu.profile()`, it is filled when the block ends."""

    _found: Case | None = None

    def _load(
        self, path: Path, progress: OnProgress, explain: Callable[[Sequence[str]], Finding | None] | None = None
    ) -> None:
        last = time.monotonic()

        def tell(share: float) -> None:
            nonlocal last
            if progress and time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                progress(Page(Mark("pending", f"Reading {path.name}: {min(share, 1):.0%}")))

        trace, saved = readers.read(path, tell), notes.beside(path)
        trace.complaints += saved.complaints if saved else ()
        case = Case(path, trace, analysis.analyse(trace, skip_set_up=saved is not None), saved)
        self._found = replace(case, cause=explain(trace.complaints) if explain else None)

    @property
    def _case(self) -> Case:
        if self._found is None:
            raise IpygpuError("This profile is filled when its `with` block ends with a capture.")
        return self._found

    @property
    def path(self) -> Path:
        """The capture's file."""
        return self._case.path

    @property
    def bottleneck(self) -> Bottleneck:
        return self._case.bottleneck

    @property
    def summary(self) -> str:
        return advice.summary(self._case)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return advice.findings(self._case)

    def to_dict(self) -> dict[str, Any]:
        case = self._case
        found, saved, steps = case.analysis, case.notes, case.analysis.steps
        length = found.span[1] - found.span[0]
        return {
            "schema": 1,
            "bottleneck": self.bottleneck,
            "summary": self.summary,
            "framework": case.framework,
            "path": str(case.path),
            "capture": {
                "duration_ms": _ms(length),
                "warm_up_ms": _ms(found.warm_up),
                "compile_ms": _ms(found.compile_time),
                "ended_by": saved and saved.ended_by,
            },
            "steps": steps
            and {
                "count": steps.count,
                "mean_ms": _ms(steps.durations.mean()),
                "min_ms": _ms(steps.durations.min()),
                "max_ms": _ms(steps.durations.max()),
                "input_fraction": found.share("input"),
            },
            "breakdown": {part: found.share(part) for part in found.parts},
            "devices": [
                {
                    "name": it.name,
                    "model": it.model,
                    "busy_ms": _ms(it.busy),
                    "idle_ms": _ms(length - it.busy),
                    "busy_fraction": it.busy_share,
                    "kernel_count": it.kernel_count,
                }
                for it in found.devices
            ],
            "top_ops": [
                {
                    "name": op.name,
                    "on": "device" if op.on_device else "host",
                    "self_ms": _ms(op.time),
                    "count": op.count,
                }
                for op in found.top_ops
            ],
            "copies": [
                {"name": op.name, "total_ms": _ms(op.time), "count": op.count, "bytes": op.size} for op in found.copies
            ],
            "peak_memory": dict(case.trace.peaks),
            "cpu": {
                "cores": saved and saved.cores,
                "cores_used": saved and saved.cores_used,
                "threads": list(case.threads),
            },
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def figure(self) -> Figure:
        """The timeline, as a plotly figure."""
        from ipygpu.display.figures import Figure

        timeline = self._timeline()
        return Figure(timeline.plotly()).with_fallback(timeline.picture(), "<timeline>")

    def tensorboard(self, *, height: int = 800) -> None:
        """Show this capture in the real TensorBoard, `height` pixels tall. For PyTorch, name the file for Perfetto."""
        from ipygpu.profiling import viewer

        viewer.show(self._case, height)

    def to_html(self) -> str:
        timeline = self._timeline()
        return super().to_html() + (timeline.picture() if timeline else "")

    def _timeline(self) -> Timeline:
        from ipygpu.profiling.timeline import Timeline

        return Timeline(self._case)

    def _page(self) -> Page:
        if self._found is None:
            return Page(Mark("pending", "This profile has no capture yet."))
        return view.page(self._found)

    def _show(self, *, hint: bool = False) -> None:
        from IPython.display import display

        from ipygpu.display import screen
        from ipygpu.display.figures import PLOTLY

        shown, page = screen.current(), self._page()
        if hint:
            viewer = "Perfetto" if self._case.trace.framework == "torch" else "TensorBoard"
            page = replace(page, marks=(Mark("info", f"To open it in {viewer}: %gpuprofile --tensorboard"),))
        shown.show(page)
        if self._found and isinstance(shown, screen.Notebook) and (timeline := self._timeline()):
            display({PLOTLY: timeline.plotly(), "text/html": timeline.picture(), "text/plain": "<timeline>"}, raw=True)

    def _ipython_display_(self) -> None:
        self._show()


def load(path: str | os.PathLike[str], progress: OnProgress = None) -> Profile:
    profile = Profile()
    profile._load(readers.find(path), progress)
    return profile
