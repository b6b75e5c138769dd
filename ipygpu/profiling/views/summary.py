"""The bottleneck, in one sentence."""

from __future__ import annotations

from ipygpu.display.words import percent
from ipygpu.profiling.analysis.capture import AnalysedCapture


def summarise(capture: AnalysedCapture) -> str:
    analysis, bottleneck = capture.analysis, capture.bottleneck
    if bottleneck == "unknown":
        return _why_unknown(capture)
    whole = "each step" if analysis.steps else "the capture"
    share = percent(analysis.share(bottleneck))
    if bottleneck != "host":
        return {
            "input": f"{share} of {whole} waits for input.",
            "transfer": f"{share} of {whole} goes on copies to and from the GPU.",
            "compile": f"{share} of {whole} goes on tracing and compiling.",
            "device": f"The GPU is the limit: it computes for {share} of {whole}.",
        }[bottleneck]
    if analysis.devices:
        idle = percent(1 - analysis.share("device", "transfer"))
        return f"The GPU waits for the CPU: it is idle for {idle} of {whole}."
    if analysis.cpu_computes:
        return f"The CPU is the limit: it computes for {share} of {whole}."
    return f"{percent(analysis.share('other'))} of {whole} goes on Python and other work between operations."


def _why_unknown(capture: AnalysedCapture) -> str:
    if capture.misses_gpu:
        return "The capture has no GPU events, so the bottleneck is unknown."
    if capture.notes and capture.notes.ended_by == "seconds":
        return "No work finished before the capture stopped. Allow longer with --seconds."
    return "The capture holds no work."
