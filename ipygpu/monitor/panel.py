"""`%gpuwatch`: the live panel, and its history."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from ipygpu.errors import IpygpuError
from ipygpu.monitor import frontend, view
from ipygpu.monitor.watcher import Listener, watcher

if TYPE_CHECKING:
    import plotly.graph_objects

_CHART_SECONDS, _CHART_STEP = 300, 2
_FIRST_SAMPLE_SECONDS = 2.0


class Panel:
    """Live readings of the GPUs and the host. Display it to see them."""

    def __init__(self, *, demo: bool, widget: bool | None, quiet_after: float) -> None:
        from IPython import get_ipython

        if not quiet_after >= 0:
            raise IpygpuError("The time before the panel goes quiet must be a number of seconds, zero or more.")
        shell = get_ipython()
        self._mode = frontend.best_mode(shell)
        if widget is not None and self._mode != "text":
            self._mode = "widget" if widget else "html"
        self._watcher = watcher(shell, demo=demo, quiet_after=quiet_after)

    def to_dict(self) -> dict[str, Any]:
        """The latest sample, with `history` and the `cells` that ran during it."""
        sample = self._fresh_sample()
        return sample | {
            "history": self._watcher.sampler.history.to_dict(),
            "cells": list(map(dict, list(self._watcher.cells))),
        }

    def figure(self) -> plotly.graph_objects.Figure:
        """The history as a plotly chart, with the cells marked."""
        from ipygpu.monitor import figure

        return figure.draw(self.to_dict())

    def __repr__(self) -> str:
        return view.to_text(self._fresh_sample())

    def _fresh_sample(self) -> dict[str, Any]:
        sampler = self._watcher.sampler
        if not sampler.is_active:
            sampler.keep_sampling(sampler.interval)
        deadline = time.monotonic() + _FIRST_SAMPLE_SECONDS
        while not sampler.is_fresh and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._watcher.sample()

    def _html(self, paused: str | None) -> str:
        history = self._watcher.sampler.history.to_dict(time.time() - _CHART_SECONDS, _CHART_STEP)
        return view.to_html(self._watcher.sample(), history, paused)

    def _ipython_display_(self) -> None:
        text = repr(self)
        if self._mode == "text":
            print(text)
        else:
            self._watcher.listen(self._as_widget(text) if self._mode == "widget" else self._as_html(text))

    def _as_html(self, text: str) -> Listener:
        from IPython.display import display

        handle = display({"text/html": self._html(None), "text/plain": text}, raw=True, display_id=True)

        def update(paused: str | None) -> None:
            handle.update(
                {"text/html": self._html(paused), "text/plain": view.to_text(self._watcher.sample())}, raw=True
            )

        return update

    def _as_widget(self, text: str) -> Listener:
        import ipywidgets
        from IPython.display import display

        readings, report = ipywidgets.HTML(self._html(None)), ipywidgets.HTML()
        button = ipywidgets.Button(description="Check this kernel", tooltip="Run %gpucheck, once no cell is running")

        def check(_button: object) -> None:
            from ipygpu.doctor import checking

            def show(result: Any) -> None:
                report.value = f'<div style="color:var(--jp-content-font-color1,inherit)">{result.to_html()}</div>'

            show(checking.check(checking.choose(), checking.options_for(), progress=show))

        def update(paused: str | None) -> None:
            readings.value = self._html(paused)

        button.on_click(check)
        box = ipywidgets.VBox([readings, button, report])
        # The HTML is what a saved notebook shows where there is no kernel behind the widget.
        widget = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
        snapshot = self._html("A snapshot: run %gpuwatch for live readings.")
        display(
            {"application/vnd.jupyter.widget-view+json": widget, "text/html": snapshot, "text/plain": text}, raw=True
        )
        return update
