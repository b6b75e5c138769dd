"""The panel's "Check this kernel" button, and its report."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ipygpu import session
from ipygpu.monitor.watcher import Watcher
from ipygpu.results import Showable

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

_QUEUED_CLICK_SECONDS = 1.0


class CheckButton:
    """A click would have to wait for a running cell, so the button is disabled during one, and says why."""

    def __init__(self, watcher: Watcher, on_checked: Callable[[], None]) -> None:
        import ipywidgets

        self._watcher, self._on_checked = watcher, on_checked
        self._is_checking = False
        self._ignore_clicks_until = 0.0
        self._button = ipywidgets.Button(description="Check this kernel", tooltip="Run %gpucheck")
        self._button.on_click(self._check)
        self._reason = ipywidgets.Label(layout={"margin": "2px 8px"})
        self.row = ipywidgets.HBox([self._button, self._reason])
        self.row.add_class("ipygpu-check")
        self.report = ipywidgets.HTML()
        self._show_state()
        session.current().add_listener(self)  # after the watcher, which therefore knows of each cell first

    def close(self) -> None:
        session.current().remove_listener(self)

    def before_cell(self, info: ExecutionInfo) -> None:
        self._show_state()

    def after_cell(self, result: ExecutionResult | None) -> None:
        self._show_state()

    def _show_state(self) -> None:
        reason = "Available when the running cell ends." if self._watcher.is_in_cell else ""
        self._reason.value = "Checking…" if self._is_checking else reason
        self._button.disabled = bool(self._reason.value)

    def _check(self, _button: object) -> None:
        from ipygpu.doctor.diagnosis import diagnose

        # A double click is sent before the button is disabled, and its second half is read when the check ends.
        if self._is_checking or time.monotonic() < self._ignore_clicks_until:
            return
        self._is_checking = True
        try:
            self._show_state()
            self._show_report(diagnose(thorough=True, on_progress=self._show_report).report)
            self._on_checked()
        finally:
            self._is_checking = False
            self._show_state()
            self._ignore_clicks_until = time.monotonic() + _QUEUED_CLICK_SECONDS

    def _show_report(self, report: Showable) -> None:
        self.report.value = f'<div style="color:var(--jp-content-font-color1,inherit)">{report.to_html()}</div>'
