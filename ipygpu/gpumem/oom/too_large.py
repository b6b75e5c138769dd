"""The advice for work that does not fit, although nothing else is in its way."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.findings import Evidence, Fix
from ipygpu.gpumem.oom.incident import Cause, Incident, precise_size
from ipygpu.gpumem.oom.leftovers import never_goes_backward
from ipygpu.gpumem.peak.advice import advise
from ipygpu.gpumem.peak.model import Peak
from ipygpu.gpumem.wording import names_with_sizes

USE_LESS = Fix(
    "Use a smaller batch. If a batch of one fails too, you need half precision, a smaller model or a larger GPU."
)
_TITLE = "This work needs more memory than the GPU has."


def too_large(incident: Incident, peak: Peak | None) -> Cause:
    fix, others = _advice(incident, peak) if peak else (USE_LESS, ())
    return Cause("gpu-too-small", _TITLE, fix, alternatives=(*others, *_near_miss(incident)))


def _near_miss(incident: Incident) -> Iterator[Evidence]:
    """The unused pieces would have held this request. Whether the rest of the step would fit is not known."""
    failure = incident.failure
    unused, short = (failure.reserved or 0) - (failure.in_use or 0), (failure.asked or 0) - (failure.free or 0)
    if unused >= max(short, incident.least_gain / 4) and (line := incident.memory.live_defragmentation(failure)):
        yield Evidence(
            "if it nearly fits", f"{precise_size(unused)} lies unused in small pieces, which `{line}` avoids"
        )


def _advice(incident: Incident, peak: Peak) -> tuple[Fix, tuple[Evidence, ...]]:
    call = incident.model_caller
    is_graph_large = incident.graph_bytes >= incident.least_gain
    if call and incident.idioms and is_graph_large and never_goes_backward(incident, call):
        block = incident.idioms.no_graphs
        return Fix(f"Use a smaller batch. Or, if you need no gradients from this call, put it inside `{block}`."), ()
    if finding := advise(peak):
        return Fix(f"{finding.title} {finding.fix.text}", finding.fix.commands), finding.evidence
    data = [holder for holder in incident.holders if holder.kind == "variable" and list(holder.roles) == ["tensors"]]
    if sum(holder.bytes for holder in data) >= max(peak.bytes / 2, incident.failure.asked or 0):
        text = (
            f"Most of the memory is in {names_with_sizes(data)}. Delete what you no longer need. "
            "Keep a data set in RAM, and move one batch at a time to the GPU."
        )
        return Fix(text), ()
    return USE_LESS, ()
