"""Splits the memory at a failure by what the variables and the traceback still hold, where nothing was recorded."""

from __future__ import annotations

from collections import Counter

from ipygpu.gpumem.oom.incident import Incident
from ipygpu.gpumem.oom.leftovers import stale_results
from ipygpu.gpumem.peak.model import Peak, Role, Workload
from ipygpu.gpumem.tensors.roots import LAST_TRACEBACK


def estimate_peak(incident: Incident) -> Peak | None:
    """None unless the allocator that ran out is this kernel's, and the search found some of its tensors."""
    failure = incident.failure
    if not (incident.pool and failure.device and failure.in_use and incident.holders) or failure.is_outside_pool:
        return None
    roles = _roles(incident)
    roles["other"] += sum(part.bytes for part in incident.collected)
    roles["unknown"] = max(0, failure.in_use - roles.total())
    stale = sum(result.bytes - result.in_step for result in stale_results(incident))
    workload = Workload(
        step_activations=max(0, min(incident.graph_bytes, roles["activations"]) - stale),
        float32_weights=incident.state.scan.float32_weights.get(failure.device, 0),
    )
    return Peak(failure.device, failure.framework, +roles, is_exact=False, workload=workload)


def _roles(incident: Incident) -> Counter[Role]:
    running: Role = "activations" if incident.model else "temporaries"
    roles: Counter[Role] = Counter()
    for holder in incident.holders:
        is_hidden = holder.kind != "variable" and holder.name != LAST_TRACEBACK
        for role, held in holder.roles.items():
            if is_hidden:
                roles["other"] += held
            elif role == "tensors":
                roles["other" if holder.kind == "variable" else running] += held
            else:
                roles["activations" if role == "autograd graph" else role] += held

    # A plain tensor was counted by where it is. Whether it is a graph's result, or the user's data, says more.
    lasting = {id(call.frame) for call in incident.calls_outside_model if call.is_users}
    if incident.gathering:
        lasting.add(id(incident.calls[incident.gathering.depth].frame))
    for branch in (branch for branch in incident.branches if branch.is_variable):
        counted_as: Role = running if branch.name.frame else "other"
        results, plain = branch.with_graph - branch.saved, branch.bytes - branch.with_graph
        roles[counted_as] -= results + plain
        roles["activations"] += results
        roles["other" if branch.name.frame in lasting else counted_as] += plain
    return roles
