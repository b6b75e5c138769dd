"""The advisors for a job of several ranks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from ipygpu.display import words
from ipygpu.display.words import percent
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors import evidence
from ipygpu.profiling.advisors.fixes import NO_ADVICE, fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.communication import Communication
from ipygpu.profiling.analysis.ranks import Rank
from ipygpu.profiling.traces.model import Kind

_NOTABLE_SHARE = 0.1
_MANY = 50
_SMALL_NS = 500_000
_LITTLE_HIDDEN = 0.1
_MOST_NAMED = 8
_DOING = {
    "device": "computing on the GPU",
    "transfer": "copying",
    "startup": "starting CUDA",
    "input": "waiting for input",
    "compile": "compiling",
    "host": "running operations on the CPU",
    "other": "in Python and other work",
}


def communication_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    found, is_limit = capture.communication, capture.bottleneck == "communication"
    share = capture.analysis.split.share("communication")
    if found is None or not (is_limit or (share >= _NOTABLE_SHARE and capture.is_typical)):
        return
    facts = [
        Evidence(
            "exposed", f"{evidence.captured(capture, found.exposed)} ({percent(share)}), with no computing beside it"
        ),
        Evidence("hidden", f"{evidence.captured(capture, found.hidden)}, behind other work"),
        Evidence(f"{found.sort}s", evidence.how_many(capture, found.count, found.time)),
    ]
    if not are_many_and_small(capture):
        facts += evidence.longest_op(capture, "longest", Kind.COLLECTIVE)
    title, reasons, fix = _advise(capture, found)
    code = "communication-bound" if is_limit else "communication-exposed"
    yield Finding(code, "warning" if is_limit else "info", title, (*facts, *reasons), fix, capture.framework)


def are_many_and_small(capture: AnalysedCapture) -> bool:
    """With no steps, their number tells nothing of how many a step has."""
    found, steps = capture.communication, capture.analysis.split.steps
    return bool(found and found.count >= _MANY * (steps or 10) and found.time < _SMALL_NS * found.count)


def _advise(capture: AnalysedCapture, found: Communication) -> tuple[str, list[Evidence], Fix]:
    if are_many_and_small(capture):
        lost = found.exposed + capture.starting_collectives
        saving = evidence.could_save(capture, lost, "starting and running them holds up the work")
        return f"Many small {found.sort}s hold up the work.", [saving], fix_for(capture, Problem.SMALL_COLLECTIVES)
    title = "The work waits for communication between ranks."
    if capture.ranks and capture.ranks.stragglers:
        return title, [], NO_ADVICE
    saving = evidence.could_save(capture, found.exposed, "the exposed part takes")
    if capture.ranks is None and len(capture.analysis.devices) < 2:
        why = Evidence("caution", "a collective also lasts for as long as it waits for a slower rank")
        return title, [why, saving], Fix("Open the folder with every rank's capture, to see whether one rank is late.")
    if capture.ranks and (capture.ranks.missing or capture.ranks.unreadable):
        return title, [saving], Fix("Add the other ranks' captures to the folder, to see whether one of them is late.")
    if found.hidden < _LITTLE_HIDDEN * found.time:
        fix = Fix("Start each collective earlier, without waiting for it, so that it overlaps with computing.")
    else:
        fix = Fix("Do more work for each exchange, with a larger batch on each rank, or send less data.")
    return title, [saving], fix


def stragglers(capture: AnalysedCapture) -> Iterator[Finding]:
    ranks = capture.ranks
    if not (ranks and ranks.usual and ranks.stragglers):
        return
    latest, usual = ranks.stragglers[0], ranks.usual
    facts = [
        Evidence("in collectives", f"rank {rank.number}: {_amount(rank, rank.in_collectives)}")
        for rank in (*ranks.stragglers[:_MOST_NAMED], usual)
    ]
    facts.append(Evidence("why", "a collective is shortest for the rank that comes to it last"))
    extra, part = max((latest.time_of(part) - usual.time_of(part), part) for part in _DOING)
    if extra > ranks.wait_for(latest) / 4:
        facts.append(
            Evidence(
                f"rank {latest.number}", f"spends {_amount(latest, extra)} more {_DOING[part]} than rank {usual.number}"
            )
        )
    facts.append(
        Evidence("could save", f"at most {_amount(latest, ranks.wait_for(latest))}, which is how long the others wait")
    )
    text = f"Make rank {latest.number} as quick as the others. The rest of this result is about that rank."
    title = f"The other ranks wait for {named(rank.number for rank in ranks.stragglers)}."
    yield Finding("stragglers", "warning", title, tuple(facts), Fix(text), capture.framework)


def _amount(rank: Rank, time: float) -> str:
    return evidence.amount(time, min(1, rank.split.steps))


def ranks_missing(capture: AnalysedCapture) -> Iterator[Finding]:
    if (ranks := capture.ranks) is None:
        return
    effect = Evidence("effect", "a straggler among them can't be seen")
    if ranks.unreadable:
        facts = [Evidence(f"rank {number}", why) for number, why in list(ranks.unreadable.items())[:_MOST_NAMED]]
        title = f"{words.capitalised(named(ranks.unreadable))} could not be read."
        yield Finding("ranks-unreadable", "warning", title, (*facts, effect), NO_ADVICE, capture.framework)
    if missing := ranks.missing:
        title = f"{len(missing):,} of the {ranks.world_size:,} ranks {'are' if len(missing) > 1 else 'is'} missing."
        facts = [Evidence("absent", named(missing)), effect]
        yield Finding("ranks-missing", "info", title, tuple(facts), NO_ADVICE, capture.framework)


def named(numbers: Iterable[int]) -> str:
    """Such as "rank 3", or "ranks 0, 1 and 4 to 127"."""
    ordered, texts = sorted(numbers), list[str]()
    for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        row = [str(number) for _, number in run]
        texts += [f"{row[0]} to {row[-1]}"] if len(row) > 2 else row
    if len(texts) > _MOST_NAMED:
        texts[_MOST_NAMED:] = ["others"]
    return f"rank{'s' if len(ordered) > 1 else ''} {words.listing(texts)}"
