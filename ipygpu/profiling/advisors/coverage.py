"""Advisors for what the figures leave out."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import duration, percent
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.profiling.advisors.evidence import profiler_errors
from ipygpu.profiling.analysis.capture import AnalysedCapture

_NOTABLE_NS = 200_000_000


def capture_incomplete(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.analysis.devices and capture.profiler_errors:
        title, evidence = "The capture may lack some events.", tuple(profiler_errors(capture))
        fix = Fix("Treat the figures as lower bounds. A shorter capture drops fewer events.")
        yield Finding("capture-incomplete", "warning", title, evidence, fix, capture.framework)


def outside_steps(capture: AnalysedCapture) -> Iterator[Finding]:
    inside, outside = capture.analysis.window.total, capture.analysis.outside
    if outside <= max(inside, _NOTABLE_NS):
        return
    waiting = percent(capture.analysis.outside_input / outside)
    title = "More time passes between and after the steps than in them."
    evidence = (
        Evidence("in the steps", duration(inside)),
        Evidence("outside", f"{duration(outside)}, of which {waiting} waits for input"),
    )
    fix = Fix("That time goes on validation, a callback, or the code after the loop. Profile it in a cell of its own.")
    yield Finding("outside-steps", "warning", title, evidence, fix, capture.framework)


def no_steps(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.analysis.steps:
        return
    if capture.notes and not capture.notes.is_bounded and not capture.profiler.stops_from_any_thread:
        title = "No steps were marked, so the capture was unbounded: --steps and --seconds could not stop it."
    else:
        title = "No steps were marked."
    evidence = (Evidence("effect", "the figures are for the whole capture, warm-up included"),)
    fix = Fix(
        "To mark the steps of your own loop, write one of these:",
        ("for batch in ipygpu.steps(batches): ...", "ipygpu.step()  # once in the loop's body"),
    )
    yield Finding("no-steps", "info", title, evidence, fix, capture.framework)
