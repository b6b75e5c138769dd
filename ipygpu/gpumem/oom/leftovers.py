"""Memory that the failed step did not need: what earlier steps left in variables, and a graph that nothing uses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu.display.words import listing
from ipygpu.findings import Fix
from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.oom import flows, liveness
from ipygpu.gpumem.oom.growth import is_reset
from ipygpu.gpumem.oom.incident import Cause, Incident, precise_size
from ipygpu.gpumem.oom.stack import Call
from ipygpu.gpumem.tensors.results import KeptResult
from ipygpu.gpumem.wording import FREE_COMMAND, kept_by


def stale_results(incident: Incident) -> list[KeptResult]:
    return [
        result
        for result in incident.results
        if result.in_step < result.bytes / 2
        and all(liveness.is_left_over(name, incident.calls) for name in result.names)
    ]


def disposable_names(incident: Incident) -> list[str]:
    """The variables that keep a graph or an output which a retry has no use for."""
    return [
        name
        for result in incident.results
        if result.bytes >= max(MIB, incident.least_gain / 10)
        and not any(liveness.is_needed(name, incident.calls) for name in result.names)
        for name in result.names
    ]


def release_steps(incident: Incident, *first: str) -> str:
    """What to run so that a retry starts without the memory of this attempt, as a part of a sentence."""
    names = disposable_names(incident)
    return listing(f"`{step}`" for step in [*first, *([f"del {', '.join(names)}"] if names else []), FREE_COMMAND])


def kept_results(incident: Incident) -> Iterator[Cause]:
    results = [result for result in stale_results(incident) if result.bytes >= incident.least_gain / 10]
    if held := sum(result.bytes - result.in_step for result in results):
        names = [name for result in results for name in result.names]
        title = f"{kept_by(results, precise_size(held))} from an earlier step."
        yield Cause("result-kept", title, _delete(names, incident.cell), held)


def replaced_values(incident: Incident) -> Iterator[Cause]:
    """In `out = model(x)`, Python lets go of the old `out` only when the new one is complete."""
    in_results = {name for result in incident.results for name in result.names}
    for call in incident.calls_outside_model:
        for name in liveness.assigned_by(call.statement):
            if call.is_cell:
                names, held = _old_variable(incident, name) if name not in in_results else ([], 0)
                fix = _delete(names, call)
            else:
                held = sum(branch.kept for branch in incident.variables_of(call) if branch.name.path == name)
                fix = _delete_local(incident, name, call)
            if held and (call.is_cell or call.loops):
                title = f"{name} still held its old value, of {precise_size(held)}, while the new one was being made."
                yield Cause("result-kept", title, fix, held)


def _old_variable(incident: Incident, name: str) -> tuple[list[str], int]:
    """Deleting it helps only if the other variables that share its tensors can go too."""
    variables = [holder for holder in incident.holders if holder.kind == "variable"]
    holder = next((holder for holder in variables if holder.name == name), None)
    if holder is None or incident.cell is None or not incident.cell.nesting:
        return [], 0
    names = [name, *filter(str.isidentifier, holder.shared_with)]
    cell = incident.cell.nesting[0]
    if all(liveness.is_left_over(name, incident.calls) and is_reset(name, cell) for name in names):
        return names, sum(holder.bytes for holder in variables if holder.name in names)
    return [], 0


def _delete(names: Sequence[str], cell: Call | None) -> Fix:
    text = "If you no longer need that, run these commands. Then run the cell again"
    in_loop = [name for name in names if cell and cell.loops and is_reset(name, cell.loops[-1])]
    if in_loop:
        text += f", with `del {', '.join(in_loop)}` as the last line of the loop"
    return Fix(f"{text}.", (f"del {', '.join(names)}", FREE_COMMAND))


def _delete_local(incident: Incident, name: str, call: Call) -> Fix:
    # A loss that was made from it would keep its graph.
    names = [name]
    if call.loops:
        for statement in call.loops[-1].body:
            if flows.keys_read(statement).intersection(names):
                names += [made for made in liveness.assigned_by(statement) if made not in names]
    function = call.frame.f_code.co_name
    return Fix(
        f"In {function}, make `del {', '.join(names)}` the last line of the loop. "
        f"Then run {release_steps(incident)}, and run the cell again."
    )


def unused_graph(incident: Incident) -> Iterator[Cause]:
    model, call = incident.model, incident.model_caller
    if not (model and call and incident.idioms and never_goes_backward(incident, call)):
        return
    if model.is_training and not call.loops:  # the next cell may call `backward`
        return
    held = incident.graph_bytes
    title = f"{precise_size(held)} went on an autograd graph, though this code never calls backward."
    what = "loop" if call.loops else "model's call"
    line = call.loops[-1].lineno if call.loops else call.line
    text = f"First run {release_steps(incident)}. Then put the {what}, on {call.place(line)}, inside this block:"
    yield Cause("graph-not-needed", title, Fix(text, (incident.idioms.no_graphs,)), held)


def never_goes_backward(incident: Incident, call: Call) -> bool:
    """Whether nothing that the call's loop computes, or else the whole cell, is used for gradients."""
    scopes = incident.scopes
    if not (incident.idioms and call.nesting) or any(not other.nesting for other in incident.calls if other.is_users):
        return False
    functions = incident.idioms.backward_calls
    calls = incident.calls[: incident.calls.index(call) + 1]
    if any(not other.is_users for other in calls):  # a library's training loop, which calls the user's step
        return False
    if not call.loops:
        return not liveness.calls_any(functions, scopes)
    loop = call.loops[-1]
    return not (
        liveness.calls_any(functions, [loop]) or flows.reaches(flows.keys_stored(loop), functions, calls, after=loop)
    )
