"""Telling the ranks of one PyTorch run from other runs, and from other cycles of its profiler.

Only what the files hold is trusted, since copying a folder gives them arbitrary dates.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ipygpu.profiling.traces.heads import KinetoHead

_CLOCKS_DIFFER = 30.0
_SLACK_ON_ONE_HOST = 10.0  # containers on different machines may have one name
_ONE_SITTING = 3600.0
_NUMBER = re.compile(r"\d+")


def newest(ranked: Sequence[KinetoHead]) -> dict[int, KinetoHead]:
    """The newest run's captures, by rank."""
    _find_bases(ranked)
    latest = max(ranked, key=_age)
    pool = [head for head in ranked if head.world_size == latest.world_size]
    anchor = _in_last_cycle(latest, _by_rank(pool))
    run = {anchor.rank or 0: anchor}
    # From its own folder outwards, since ranks that lie together are likelier to have run together.
    for folder in anchor.path.parents:
        within = [head for head in pool if head.path.parts[: len(folder.parts)] == folder.parts]
        history, branches = _by_rank(within), defaultdict(list)
        for head in within:
            branches[head.path.parts[len(folder.parts)]].append(head)
        own, taken = anchor.path.parts[len(folder.parts)], set(run)
        # A folder that repeats a rank, at much the same time, is another experiment.
        others = [
            head
            for name, heads in branches.items()
            if name != own and not any(head.rank in taken and _is_near(head, anchor) for head in heads)
            for head in heads
        ]
        for rank, heads in _by_rank(others).items():
            if rank not in run and _ran_with(heads[-1], anchor, history):
                run[rank] = heads[-1]
        if len(within) == len(pool):
            break
    return run


def _age(head: KinetoHead) -> tuple[float, Path]:
    return head.start, head.path


def _by_rank(heads: Iterable[KinetoHead]) -> dict[int, list[KinetoHead]]:
    """Each rank's captures, oldest first."""
    found = defaultdict(list)
    for head in sorted(heads, key=_age):
        found[head.rank or 0].append(head)
    return found


def _find_bases(heads: Sequence[KinetoHead]) -> None:
    """The base moves four times a year, so one large file is unpacked for all that were recorded with it."""
    before: KinetoHead | None = None
    for head in sorted((head for head in heads if head.base is None), key=_age):
        if before and head.is_slow_to_finish and (head.first or 0) - (before.first or 0) < _ONE_SITTING:
            head.base = before.base
        else:
            head.read_tail()
        if head.base is None:  # it may be cut short
            continue
        before = head
    known = [head for head in heads if head.base]
    for head in heads:
        if head.base is None and known:
            head.base = min(known, key=lambda other: abs((other.first or 0) - (head.first or 0))).base


def _share_a_clock(one: KinetoHead, other: KinetoHead) -> bool:
    return one.host is not None and one.host == other.host


def _is_near(one: KinetoHead, other: KinetoHead) -> bool:
    return abs(one.start - other.start) <= (_SLACK_ON_ONE_HOST if _share_a_clock(one, other) else _CLOCKS_DIFFER)


def _gap(one: KinetoHead, other: KinetoHead) -> float:
    """The seconds from the end of one to the start of the other. It is 0 if they overlap."""
    earlier, later = sorted((one, other), key=_age)
    return max(0.0, later.start - earlier.end)


def _in_last_cycle(latest: KinetoHead, history: Mapping[int, list[KinetoHead]]) -> KinetoHead:
    """A host whose clock is ahead seems the latest even if it never wrote the last cycle."""
    for heads in history.values():
        head = heads[-1]
        has_more = len(heads) > len(history[latest.rank or 0])
        if has_more and _is_near(head, latest) and not _share_a_clock(head, latest):
            steps = latest.step, head.step
            if steps[0] is not None and steps[1] is not None and steps[0] < steps[1]:
                latest = head
    return latest


def _ran_with(head: KinetoHead, anchor: KinetoHead, history: Mapping[int, list[KinetoHead]]) -> bool:
    """`head` is the last of its rank. It may yet be from the run or the cycle before the anchor's."""
    is_one_host = _share_a_clock(head, anchor)
    if not _is_near(head, anchor) and _gap(head, anchor) > (_SLACK_ON_ONE_HOST if is_one_host else _CLOCKS_DIFFER):
        return False
    earlier = [other for other in history[anchor.rank or 0] if other.start < anchor.start]
    if not earlier:
        return True
    rival, has_as_many = earlier[-1], len(history[head.rank or 0]) > len(earlier)
    is_nearer = abs(head.start - anchor.start) <= abs(head.start - rival.start)
    if is_nearer and (has_as_many or rival.start < head.start - _CLOCKS_DIFFER):
        return True
    if head.step is not None and anchor.step is not None:
        if head.step != anchor.step:
            return False
        # A job that was started again counts the same steps again.
        recent = (other for other in reversed(earlier) if other.start > head.start - _CLOCKS_DIFFER)
        if not (same := next((other for other in recent if other.step == head.step), None)):
            return True
        rival = same
    # Equal numbers of captures pair off in order, however the hosts' clocks differ.
    return _gap(head, anchor) <= _gap(head, rival) or (has_as_many and not is_one_host)


def damaged_ranks(
    run: Mapping[int, Path], world_size: int | None, readable: Iterable[Path], unreadable: Iterable[Path]
) -> dict[int, Path]:
    """Files that say nothing for themselves, but are named as the run's are, and more so than as another run's."""
    if world_size is not None and len(run) >= world_size:
        return {}
    shapes = {_shape(path) for path in run.values()}
    alike = [path for path in readable if _shape(path) in shapes]
    found, nameless = {}, []
    for path in sorted(path for path in unreadable if _shape(path) in shapes):
        peers = {rank: _numbers(peer) for rank, peer in run.items() if _shape(peer) == _shape(path)}
        numbers = _numbers(path)
        places = [at for at in range(len(numbers)) if all(theirs[at] == rank for rank, theirs in peers.items())]
        places = [at for at in places if numbers[at] not in run]
        distances = {
            other: sum(
                abs(a - b) for at, (a, b) in enumerate(zip(numbers, _numbers(other), strict=True)) if at not in places
            )
            for other in alike
            if _shape(other) == _shape(path)
        }
        if min(distances, key=lambda other: (distances[other], other not in run.values())) not in run.values():
            continue
        if not places:
            nameless.append(path)
        elif world_size is None or numbers[places[-1]] < world_size:
            found[numbers[places[-1]]] = path
    if len(nameless) == 1 and world_size == len(run) + len(found) + 1:
        found[min(set(range(world_size)) - set(run) - set(found))] = nameless[0]
    return found


def _shape(path: Path) -> str:
    return _NUMBER.sub("0", str(path).removesuffix(".gz"))


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in _NUMBER.findall(str(path))]
