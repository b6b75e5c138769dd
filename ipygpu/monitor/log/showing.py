"""`%gpuwatch FILE`. It asks no driver, and starts no sampler."""

from __future__ import annotations

import os
from contextlib import suppress

from ipygpu.display.page import Mark, Page
from ipygpu.display.screen import Notebook, Terminal
from ipygpu.monitor.log import report, summary

_SLOW_BYTES = 20 * 2**20


def show(path: str, screen: Notebook | Terminal) -> None:
    with suppress(OSError, ValueError):  # reading it gives the reason
        if os.path.getsize(os.path.expanduser(path)) > _SLOW_BYTES:
            screen.progress(Page(Mark("pending", f"Reading {path}.")))
    log = summary.load(path)
    screen.show(report.page(log, expanded=isinstance(screen, Terminal)))
    if isinstance(screen, Notebook):
        from ipygpu.monitor.log import chart

        chart.show(log)
