"""The panel in a notebook's output: as a widget, or as HTML that is replaced."""

from __future__ import annotations

import time
import uuid
from typing import Any

from ipygpu.monitor import view
from ipygpu.monitor.watcher import Watcher
from ipygpu.results import Showable

_CHART_SECONDS, _CHART_STEP = 300, 2


class LiveHtml:
    def __init__(self, watcher: Watcher) -> None:
        from IPython.display import display

        self._watcher, self._id = watcher, uuid.uuid4().hex
        display(self._first_bundle(), raw=True, display_id=self._id)

    def update(self, paused: str | None) -> None:
        self._replace(self._bundle(paused))

    def end(self, reason: str) -> None:
        self._replace(self._bundle(reason))

    def _first_bundle(self) -> dict[str, Any]:
        return self._bundle(None)

    def _bundle(self, paused: str | None) -> dict[str, Any]:
        sample = self._watcher.sample()
        return {"text/html": self._html(sample, paused, has_button=False), "text/plain": view.to_text(sample)}

    def _html(self, sample: dict[str, Any], paused: str | None, *, has_button: bool) -> str:
        history = self._watcher.sampler.history.to_dict(time.time() - _CHART_SECONDS, _CHART_STEP)
        return view.to_html(sample, history, paused, has_button=has_button)

    def _replace(self, bundle: dict[str, Any]) -> None:
        # `%%capture` swaps `display_pub` for one that keeps everything. The real one is still listed here.
        shell: Any = self._watcher.shell
        publishers = (part for part in shell.configurables if isinstance(part, shell.display_pub_class))
        next(publishers, shell.display_pub).publish(bundle, transient={"display_id": self._id}, update=True)


class LiveWidget(LiveHtml):
    """It ends as plain HTML, so that its widgets can be closed."""

    def __init__(self, watcher: Watcher) -> None:
        import ipywidgets

        self._readings, self._report = ipywidgets.HTML(), ipywidgets.HTML()
        self._button = ipywidgets.Button(
            description="Check this kernel", tooltip="Run %gpucheck, once no cell is running"
        )
        self._button.on_click(self._check)
        self._box = ipywidgets.VBox([self._readings, self._button, self._report])
        super().__init__(watcher)

    def update(self, paused: str | None) -> None:
        self._readings.value = self._html(self._watcher.sample(), paused, has_button=True)

    def end(self, reason: str) -> None:
        bundle = self._bundle(reason)
        self._replace(bundle | {"text/html": bundle["text/html"] + self._report.value})
        for widget in (self._box, *self._box.children):
            for part in (widget, widget.layout, getattr(widget, "style", None)):  # each has a channel of its own
                if part:
                    part.close()

    def _first_bundle(self) -> dict[str, Any]:
        self.update(None)
        model = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        # The HTML is what a saved notebook shows where there is no kernel behind the widget.
        snapshot = self._bundle("These readings were saved with the notebook. Run %gpuwatch for live ones.")
        return {"application/vnd.jupyter.widget-view+json": model, **snapshot}

    def _check(self, _button: object) -> None:
        from ipygpu.doctor.diagnosis import diagnose

        self._show_report(diagnose(thorough=True, on_progress=self._show_report).report)

    def _show_report(self, report: Showable) -> None:
        self._report.value = f'<div style="color:var(--jp-content-font-color1,inherit)">{report.to_html()}</div>'
