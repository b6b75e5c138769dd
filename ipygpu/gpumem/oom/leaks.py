"""Results that pile up on the GPU, batch after batch.

Size alone proves nothing, because a data set is large too. A rule needs the code that makes the pile grow.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipygpu.display.words import listing
from ipygpu.findings import Evidence, Fix
from ipygpu.gpumem.oom import flows, growth
from ipygpu.gpumem.oom.growth import Site
from ipygpu.gpumem.oom.incident import Cause, Incident, precise_size
from ipygpu.gpumem.oom.leftovers import disposable_names, never_goes_backward, release_steps
from ipygpu.gpumem.oom.liveness import last_name
from ipygpu.gpumem.oom.stack import Call, called_names, identifier, identifiers, quoted
from ipygpu.gpumem.tensors.branches import Branch
from ipygpu.gpumem.wording import first_few

_CODE = "results-gathered"
_EVERY_TENSOR = "[{copy} for tensor in {{}}]"


class _Pile(NamedTuple):
    site: Site
    branches: list[Branch]

    @property
    def bytes(self) -> int:
        return sum(branch.kept for branch in self.branches)


def _growing(incident: Incident) -> Iterator[Cause]:
    piles = sorted(_piles(incident), key=lambda pile: -pile.bytes)
    piles = [pile for pile in piles if pile.bytes >= piles[0].bytes / 20]
    if not piles:
        return
    branches = [branch for pile in piles for branch in pile.branches]
    held, has_graphs = sum(pile.bytes for pile in piles), any(map(_is_graphs, branches))
    names = first_few([str(branch.name) for branch in branches])
    what = "autograd graphs" if has_graphs else "tensors on the GPU"
    verbs = "keeps growing, and holds" if len(branches) == 1 else "keep growing, and hold"
    title = f"{names} {verbs} {precise_size(held)} of {what}."
    evidence = tuple(Evidence("grows at", quoted(pile.site.place, pile.site.growth.statement)) for pile in piles)
    call = incident.model_caller or piles[0].site.call
    if has_graphs and incident.idioms and call and never_goes_backward(incident, call):
        evidence += (
            Evidence("also", f"this code never calls backward, so `{incident.idioms.no_graphs}` would save more"),
        )
    is_joining = any(pile.site.growth.kind == "join" for pile in piles)
    gain = held + ((incident.failure.asked or 0) if is_joining else 0)
    yield Cause(_CODE, title, _stop_growth(incident, piles), gain, evidence)


def _piles(incident: Incident) -> Iterator[_Pile]:
    candidates = [branch for branch in incident.branches if branch.kept >= incident.least_gain / 20]
    names = {last_name(branch.name.path) for branch in candidates if branch.items > 1 or _is_graphs(branch)}
    in_model = {id(call.frame) for call in incident.calls[len(incident.calls_outside_model) :]}
    # What a layer gathers in its own variables, as an RNN does, is a part of the step.
    candidates = [branch for branch in candidates if branch.name.frame not in in_model]
    for site in growth.running_sites(incident.calls, names) if candidates else ():
        branches = [branch for branch in candidates if _grows_at(branch, site)]
        if branches and not _is_for_backward(incident, branches[0]):
            candidates = [branch for branch in candidates if branch not in branches]
            yield _Pile(site, branches)


def _grows_at(branch: Branch, site: Site) -> bool:
    kind, target = site.growth.kind, site.growth.target
    if branch.is_tensor:  # adding to a tensor makes only its graph grow
        can_grow = kind == "join" or (kind in ("sum", "entry") and _is_graphs(branch))
    else:
        can_grow = kind != "join" and branch.items > 1
    if site.call and isinstance(target, ast.Name):  # a function may know it by another name
        frame = site.call.frame
        return can_grow and id(frame.f_locals.get(target.id, frame.f_globals.get(target.id))) == branch.identity
    return can_grow and growth.is_written_as(target, branch.name.path)


def _is_graphs(branch: Branch) -> bool:
    return branch.saved >= branch.bytes / 4


def _is_for_backward(incident: Incident, branch: Branch) -> bool:
    """Losses that are added up for one call to `backward` are the step's own graph."""
    if not (incident.idioms and branch.with_graph):
        return False
    calls, frames = incident.calls_outside_model, [id(call.frame) for call in incident.calls_outside_model]
    if branch.is_variable and branch.name.frame in frames:
        calls = calls[: frames.index(branch.name.frame) + 1]
        if len(calls) > 1 and not calls[-2].is_users:  # a library called it, and may use what it returns
            return True
    return flows.reaches([flows.key_of(branch.name.path)], incident.idioms.backward_calls, calls)


def _stop_growth(incident: Incident, piles: Sequence[_Pile]) -> Fix:
    text = f"First run {release_steps(incident, *_emptied(incident, piles))}."
    lines = [_without_growth(incident, pile) for pile in piles]
    places = listing(pile.site.place for pile in piles)
    if all(lines):
        return Fix(f"{text} Then change {places}, to keep nothing large on the GPU:", tuple(filter(None, lines)))
    how = (
        f", with `{incident.idioms.in_ram.format('tensor')}` for each tensor" if incident.idioms else " as NumPy arrays"
    )
    return Fix(f"{text} Then change {places}, so that it keeps only copies in RAM{how}.")


def _emptied(incident: Incident, piles: Sequence[_Pile]) -> Iterator[str]:
    """A pile in a function's variable goes with the traceback, and one that the cell makes anew may be deleted."""
    deleted = disposable_names(incident)
    for branch in (branch for pile in piles for branch in pile.branches):
        path = branch.name.path
        is_deleted = any(re.match(rf"{re.escape(name)}(?!\w)", path) for name in deleted)
        if branch.name.frame or is_deleted or "…" in path or "<" in path:
            continue
        if not branch.is_tensor:
            yield f"{path}.clear()"
        elif incident.idioms:
            template = incident.idioms.without_graph if _is_graphs(branch) else incident.idioms.in_ram
            yield f"{path} = {template.format(path)}"


def _without_growth(incident: Incident, pile: _Pile) -> str | None:
    """The statement as it should be. None where what it adds may not be one tensor."""
    (kind, target, value, statement), branch, idioms = pile.site.growth, pile.branches[0], incident.idioms
    if idioms is None or branch.shape is None:
        return None
    if kind == "join":
        return growth.rewritten(statement, value, _EVERY_TENSOR.format(copy=idioms.in_ram.format("tensor")))
    if not branch.is_tensor and kind in ("items", "sum") and not branch.is_view:
        return None
    is_number = math.prod(branch.shape) == 1 and kind != "items"
    if is_number and not _is_used_as_tensor(identifier(target), statement, [pile.site.scope, *incident.scopes]):
        template = idioms.as_number
    else:
        template = idioms.without_graph if branch.is_tensor else idioms.in_ram
    return growth.rewritten(statement, value, template)


def _is_used_as_tensor(name: str | None, growing: ast.AST, scopes: Sequence[ast.AST]) -> bool:
    """`torch.stack(losses)` and `total.item()` would fail on plain numbers."""
    assignments = (node for scope in scopes for node in ast.walk(scope) if isinstance(node, ast.Assign | ast.For))
    made = (
        node for node in assignments if name in identifiers(node.value if isinstance(node, ast.Assign) else node.iter)
    )
    names = {name, *(key.lstrip(".") for node in made for key in flows.keys_stored(node))}
    own = {id(node) for node in ast.walk(growing)}
    calls = (node for scope in scopes for node in ast.walk(scope) if isinstance(node, ast.Call) and id(node) not in own)
    return any(isinstance(call.func, ast.Attribute) and names & identifiers(call) for call in calls)


def _joined(incident: Incident) -> Iterator[Cause]:
    """The loop has ended, and the join needs as much memory again."""
    call, asked = incident.calls[-1] if incident.calls else None, incident.failure.asked
    if not (call and call.statement and asked) or incident.model:
        return
    for sequence in growth.joins(call.statement):
        names = identifiers(sequence)
        for branch in incident.branches:
            is_input = last_name(branch.name.path) in names and branch.items > 1 and branch.bytes >= asked / 2
            if is_input and not _is_for_backward(incident, branch):
                title = (
                    f"{branch.name} holds {precise_size(branch.bytes)} of tensors on the GPU, "
                    f"and joining them takes {precise_size(asked)} more."
                )
                yield Cause(_CODE, title, _join_in_ram(incident, call, sequence, branch), branch.bytes + asked)
                return


def _join_in_ram(incident: Incident, call: Call, sequence: ast.expr, branch: Branch) -> Fix:
    if not (incident.idioms and call.statement):
        return Fix("Copy each of them to RAM, and join the copies with NumPy.")
    line = growth.rewritten(
        call.statement, sequence, _EVERY_TENSOR.format(copy=incident.idioms.in_ram.format("tensor"))
    )
    if call.is_cell and not call.loops:
        return Fix("Join them in RAM instead. They are all still there, so you need to run only this:", (line,))
    return Fix(f"First run {release_steps(incident)}. Then join them in RAM, by changing {call.place()} to:", (line,))


def _gathered_by_library(incident: Incident) -> Iterator[Cause]:
    if (gathering := incident.gathering) is None:
        return
    variables = incident.variables_of(incident.calls[gathering.depth])
    held = sum(branch.bytes for branch in variables if branch.name.path == gathering.variable)
    asked = incident.failure.asked or 0
    title = f"{gathering.what} take {precise_size(held)} of the GPU"
    is_joining = not incident.model and asked >= held > 0
    title += ", and adding a batch to them takes as much again." if is_joining else ", and grow with each batch."
    text = f"Your model is unharmed. First run {release_steps(incident)}. {gathering.fix.text}"
    yield Cause(_CODE, title, Fix(text, gathering.fix.commands), held + (asked if is_joining else 0))


def _comprehension(incident: Incident) -> Iterator[Cause]:
    """An unfinished list goes with the error, so the evidence is memory that was allocated then and is gone now."""
    failure, pool, idioms = incident.failure, incident.pool, incident.idioms
    if not (pool and failure.in_use and idioms) or failure.is_outside_pool:
        return
    gone = failure.in_use - pool.in_use - sum(part.bytes for part in incident.collected if part.was_traceback)
    for depth, call in enumerate(incident.calls_outside_model if gone >= failure.in_use / 3 else ()):
        if not (call.statement and (element := _computed_element(call.statement))):
            continue
        # A layer's temporaries are gone too, but they are about the size of its next request.
        is_joining = growth.joins(call.statement) and call is incident.calls[-1]
        is_pile = is_joining or gone >= 3 * (failure.asked or 0)
        if is_pile and not flows.reaches(flows.keys_read(element), idioms.backward_calls, incident.calls[: depth + 1]):
            title = f"The results that {call.place()} had collected took {precise_size(gone)} of the GPU."
            text = f"First run {release_steps(incident)}. Then keep each result in RAM. If each is a tensor, write:"
            yield Cause(_CODE, title, Fix(text, (growth.rewritten(call.statement, element, idioms.in_ram),)), gone)
        return


def _computed_element(statement: ast.stmt) -> ast.expr | None:
    for node in ast.walk(statement):
        match node:
            case ast.ListComp(element) | ast.GeneratorExp(element) | ast.DictComp(_, element):
                # Layers that are being built are a model, and belong on the GPU.
                names = called_names(element)
                if names and not any(name[:1].isupper() for name in names):
                    return element
    return None


RULES = (_growing, _joined, _gathered_by_library, _comprehension)
