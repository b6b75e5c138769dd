"""`%gpuwatch`: the live panel, and its history."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

from ipygpu import session
from ipygpu.errors import IpygpuError
from ipygpu.monitor import frontend, view, watcher
from ipygpu.monitor.outputs import LiveHtml, LiveWidget

if TYPE_CHECKING:
    import plotly.graph_objects

_FIRST_SAMPLE_SECONDS = 2.0


class Panel:
    """Live readings of the GPUs and the host. Display it to see them."""

    def __init__(
        self, *, demo: bool, widget: bool | None, quiet_after: float, log: str | os.PathLike[str] | None = None
    ) -> None:
        if not quiet_after >= 0:
            raise IpygpuError("quiet_after must be a number of seconds, zero or more.")
        self._mode = frontend.best_mode(session.current().shell)
        if widget is not None and self._mode != "text":
            self._mode = "widget" if widget else "html"
        self._watcher = watcher.start(demo=demo, quiet_after=quiet_after, log=log)
        if log is not None and self._watcher.log_path:
            self._fresh_sample()  # so that even a script that dies on its next line leaves a reading
            self._watcher.flush_log()

    def to_dict(self) -> dict[str, Any]:
        """The latest sample, with `history` and the `cells` that ran during it."""
        sample = self._fresh_sample()
        return sample | {
            "history": self._watcher.sampler.history.to_dict(),
            "cells": [dict(cell) for cell in tuple(self._watcher.cells)],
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

    def _ipython_display_(self) -> None:
        if self._mode == "text":
            print(self)
        else:
            self._fresh_sample()
            output = LiveWidget(self._watcher) if self._mode == "widget" else LiveHtml(self._watcher)
            self._watcher.show_on(output)
