"""The figures that are shown under the cause of an out-of-memory error."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ipygpu.display.words import size
from ipygpu.findings import Evidence
from ipygpu.frameworks.base.memory import GIB, MIB
from ipygpu.gpumem.oom.incident import Cause, Incident, precise_size
from ipygpu.gpumem.oom.leftovers import disposable_names, release_steps
from ipygpu.gpumem.oom.stack import quoted
from ipygpu.gpumem.peak import views
from ipygpu.gpumem.peak.model import Peak
from ipygpu.gpumem.wording import FREE_COMMAND, first_few, names_with_sizes
from ipygpu.system.user_code import is_library_wrapper

_SMALL_CARD = 4.5 * GIB
_ELSEWHERE = ("other-process", "preallocation", "reserve-unused", "out-of-memory")
"""For these causes, what the kernel's tensors were for is beside the point."""
_RELEASING = ("hidden-holders", "result-kept", "results-gathered", "graph-not-needed")
"""The fixes of these causes say themselves what to release."""


def list_evidence(incident: Incident, cause: Cause, peak: Peak | None) -> tuple[Evidence, ...]:
    parts = views.evidence(peak) if peak and cause.code not in _ELSEWHERE and not has_bar(cause.code, peak) else ()
    return (
        *cause.evidence,
        *_figures(incident),
        *parts,
        *_holders(incident),
        *_failing_code(incident),
        *_remarks(incident, cause, peak),
        *cause.alternatives,
    )


def has_bar(code: str, peak: Peak) -> bool:
    """Where the split is the answer, it is drawn. A recorded one has been drawn already, above the traceback."""
    return code == "gpu-too-small" and not peak.moments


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


def _holders(incident: Incident) -> Iterator[Evidence]:
    least = (incident.failure.in_use or 0) / 200
    if variables := [holder for holder in incident.holders if holder.kind == "variable" and holder.bytes >= least]:
        yield Evidence("variables", names_with_sizes(variables))
    wrappers = {id(call.frame) for call in incident.calls if is_library_wrapper(call.frame.f_code)}
    local = [
        branch
        for branch in incident.branches
        if branch.is_variable and branch.name.function and branch.name.frame not in wrappers
    ]
    # The step's graph is counted under whichever variable leads to it first, which says nothing of that variable.
    local.sort(key=lambda branch: branch.saved - branch.bytes)
    sizes: dict[str, int] = {}
    for branch in local:
        sizes.setdefault(str(branch.name), branch.bytes - branch.saved)
    if largest := [f"{name} ({size(held)})" for name, held in sizes.items() if held >= max(MIB, least)]:
        yield Evidence("in the traceback", first_few(largest))
    if unfinished := incident.state.scan.unfinished:
        advice = "so the cause may lie there. `%gpumem --budget 10` searches for longer"
        yield Evidence("not counted", f"time ran out while searching {first_few(unfinished)}, {advice}")


def _failing_code(incident: Incident) -> Iterator[Evidence]:
    call = next((call for call in reversed(incident.calls) if call.statement), None)
    if call and call.statement and not isinstance(call.statement, ast.Raise):
        yield Evidence("failed at", quoted(call.place(), call.statement))
    if incident.model:
        yield Evidence("in layer", incident.model.layer)


def _remarks(incident: Incident, cause: Cause, peak: Peak | None) -> Iterator[Evidence]:
    if incident.failure.total and incident.failure.total <= _SMALL_CARD and cause.code not in _RELEASING:
        remark = "the host's RAM can't be added to it"
        if cause.code != "gpu-too-small":
            remark += ", so a smaller batch may be needed too"
        yield Evidence("small card", remark)
    elif (
        peak
        and cause.code not in ("graph-not-needed", "results-gathered")
        and 0 < 2 * cause.gain < peak.workload.step_activations
    ):
        taken = precise_size(peak.workload.step_activations)
        yield Evidence("this step", f"had taken {taken} when it failed, so a smaller batch may be needed too")
    if cause.code in _RELEASING or FREE_COMMAND in cause.fix.commands:
        return
    kept = sum(holder.bytes for holder in incident.holders if holder.kind != "variable")
    steps = release_steps(incident)
    if disposable_names(incident):
        yield Evidence("before a retry", f"run {steps}, to release what this attempt still holds")
    elif kept >= max(MIB, (incident.failure.total or 0) / 200):
        holders = "tracebacks and cached outputs hold" if incident.hidden_holders else "this traceback holds"
        yield Evidence("before a retry", f"{holders} {precise_size(kept)}, which {steps} releases")
