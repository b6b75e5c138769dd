"""The figures that are shown under the cause of an out-of-memory error."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.findings import Evidence
from ipygpu.frameworks.base.memory import GIB, MIB
from ipygpu.gpumem.oom.incident import Incident, precise_size
from ipygpu.gpumem.wording import FREE_COMMAND, names_with_sizes

_SMALL_CARD = 4.5 * GIB


def list_evidence(incident: Incident, code: str) -> tuple[Evidence, ...]:
    """`code` is that of the cause that was found."""
    return *_figures(incident), *_remarks(incident, code)


def _figures(incident: Incident) -> Iterator[Evidence]:
    failure, pool = incident.failure, incident.pool
    if failure.disguise:
        if failure.is_outside_pool:
            meaning = "on a full GPU usually means that memory ran out"
        else:
            meaning = "means that an array found no room on the GPU, as when a whole data set is passed at once"
        yield Evidence("error", f'"{failure.disguise}" {meaning}')
    if failure.asked is not None:
        yield Evidence("asked for", precise_size(failure.asked))
    if failure.total is not None:
        free = "" if failure.free is None else f", {precise_size(failure.free)} free"
        yield Evidence("GPU", f"{precise_size(failure.total)} in all{free}")
    if failure.in_use is not None:
        allocated = f"{precise_size(failure.in_use)} allocated"
        if pool and failure.in_use == pool.peak and pool.peak != pool.in_use:
            allocated += " at its peak"
        if failure.reserved is not None:
            allocated += f", {precise_size(failure.reserved)} reserved"
        yield Evidence(incident.raiser, allocated)
    if variables := [holder for holder in incident.holders if holder.kind == "variable"]:
        yield Evidence("variables", names_with_sizes(variables))


def _remarks(incident: Incident, code: str) -> Iterator[Evidence]:
    if incident.failure.total and incident.failure.total <= _SMALL_CARD:
        remark = "the host's RAM can't be added to it"
        if code != "gpu-too-small":
            remark += ", so a smaller batch may be needed too"
        yield Evidence("small card", remark)
    kept = sum(holder.bytes for holder in incident.holders if holder.kind != "variable")
    if kept >= MIB and code != "hidden-holders":
        holders = "tracebacks and cached outputs hold" if incident.hidden_holders else "this traceback holds"
        yield Evidence("before a retry", f"{holders} {precise_size(kept)}, which {FREE_COMMAND} releases")
