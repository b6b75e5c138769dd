"""The bottleneck and its place, in a sentence."""

from __future__ import annotations

from ipygpu.display.words import duration, percent
from ipygpu.profiling.advisors import compiling, host
from ipygpu.profiling.advisors.evidence import name_of, slow_start
from ipygpu.profiling.analysis.capture import AnalysedCapture


def summarise(capture: AnalysedCapture) -> str:
    cell, bottleneck = capture.cell, capture.bottleneck
    if bottleneck == "unknown":
        return _why_unknown(capture)
    if cell and cell.mean_step and cell.first_epoch_wait > cell.split.total / 4:
        return (
            f"Only {slow_start(cell)} slow, with a wait of {duration(cell.first_epoch_wait)} for input. "
            f"After that, a step takes {duration(cell.mean_step)}."
        )
    if bottleneck == "host":
        return _on_the_host(capture)
    whole, share = _whole(capture), percent(capture.split.share(bottleneck))
    if bottleneck == "input":
        return f"{share} of {whole} waits for input{_place_of_input(capture)}."
    if bottleneck == "compile":
        function, found = compiling.recompiled(capture), capture.costliest("compile")
        what = f"compiling `{function.function}` again" if function else "tracing and compiling"
        return f"{share} of {whole} goes on {what}{f', at {name_of(found[0])}' if found else ''}."
    if bottleneck == "transfer":
        return f"{share} of {whole} goes on copies to and from the GPU."
    return f"The GPU is the limit: it computes for {share} of {whole}."


def _whole(capture: AnalysedCapture) -> str:
    return "each step" if capture.split.steps else "the cell" if capture.cell else "the capture"


def _place_of_input(capture: AnalysedCapture) -> str:
    found = capture.costliest("input")
    if not (found and capture.cell):
        return ""
    line = found[0]
    if not line.makes_batches:
        return f", at {name_of(line)}"
    is_most = line.input > sum(other.input for other in capture.lines) / 2
    return f", {'mostly' if is_most else 'partly'} for {name_of(line)}"


def _on_the_host(capture: AnalysedCapture) -> str:
    split, whole = capture.split, _whole(capture)
    if capture.analysis.devices:
        if capture.has_idle_times and (found := capture.costliest("host")):
            return f"{percent(found[1])} of {whole} is in {name_of(found[0])}, while the GPU waits."
        return f"The GPU waits for the CPU: it is idle for {percent(1 - split.share('device', 'transfer'))} of {whole}."
    slow_line, has_small_calls = host.slow_line(capture), host.blames_small_calls(capture)
    if split.cpu_computes and not (slow_line or has_small_calls):
        return f"The CPU is the limit: it computes for {percent(split.share('host'))} of {whole}."
    # To name `model.fit` would tell nothing.
    is_one_call = capture.framework and len(capture.lines) == 1 and not has_small_calls
    if (found := slow_line or (None if is_one_call else capture.costliest("judged"))) and capture.cell:
        return f"{percent(found[0].judged / capture.cell.split.total)} of {whole} is in {name_of(found[0])}."
    return f"{percent(split.share('other'))} of {whole} goes on Python and other work between operations."


def _why_unknown(capture: AnalysedCapture) -> str:
    if capture.misses_gpu:
        found = capture.costliest("judged")
        place = f" {percent(found[1])} of {_whole(capture)} is in {name_of(found[0])}." if found else ""
        return f"The capture has no GPU events, so the bottleneck is unknown.{place}"
    if capture.notes and capture.notes.ended_by == "seconds":
        return "No work finished before the capture stopped. Allow longer with --seconds."
    return "The code ended too soon to be timed." if capture.cell else "The capture holds no work."
