"""From the files of a run to one analysed capture."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import TraceFormat
from ipygpu.profiling.analysis import breakdown, whole_cell
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.ranks import Rank, Ranks
from ipygpu.profiling.traces import cell, files, notes
from ipygpu.profiling.traces.model import Progress, Trace
from ipygpu.profiling.traces.runs import Member, Run
from ipygpu.system import memory

RunProgress = Callable[[Path, float], None]
"""Is told which file is being read, and what share of the run has been."""


def load_run(run: Run, progress: RunProgress) -> AnalysedCapture:
    """The result is about the rank that the others wait for or, if there is none, the first.

    Only those two candidates are kept whole, so memory does not grow with the number of ranks.
    """
    if run.members[0].rank is None:
        return load_file(run.members[0].path, partial(progress, run.members[0].path))

    def advance(index: int, share: float) -> None:
        progress(run.members[index].path, (index + share) / len(run.members))

    read: list[Rank] = []
    unreadable: dict[int, str] = {}
    kept: dict[Path, AnalysedCapture] = {}
    for index, member in enumerate(run.members):
        try:
            kept[member.path] = load_file(member.path, partial(advance, index))
        except IpygpuError as error:
            unreadable[member.rank or 0] = str(error)
            continue
        read.append(_as_rank(member, kept[member.path]))
        last_to_arrive = min(read, key=lambda rank: rank.in_collectives)
        kept = {rank.path: kept[rank.path] for rank in (read[0], last_to_arrive)}
        memory.give_back()
    if not read:
        raise IpygpuError(next(iter(unreadable.values())))
    ranks = Ranks(tuple(read), unreadable, run.world_size)
    path = (ranks.stragglers or read)[0].path
    return replace(kept.get(path) or load_file(path, partial(progress, path)), ranks=ranks)


def _as_rank(member: Member, capture: AnalysedCapture) -> Rank:
    split, found = capture.analysis.split, capture.communication
    steps = max(1, split.steps)
    return Rank(
        number=member.rank or 0,
        host=member.host,
        path=member.path,
        bottleneck=capture.bottleneck,
        split=split,
        time=split.total / steps,
        in_collectives=found.time / steps if found else 0,
        collectives=found.count / steps if found else 0,
    )


def load_file(path: Path, progress: Progress) -> AnalysedCapture:
    saved_notes, whole = notes.load(path), cell.load(path)
    if path.name != cell.FILE or not path.exists():
        trace = files.read(path, progress)
    elif whole:
        trace = Trace(TraceFormat.NONE, whole.details.framework)
    else:
        raise IpygpuError(f"{path} is damaged, or was saved by a later release of ipygpu.")
    if whole:
        taken = datetime.fromisoformat(whole.details.taken)
    else:
        taken = datetime.fromtimestamp(max(0, trace.began or path.stat().st_mtime), timezone.utc)
        with suppress(OSError):  # Windows has no local time for a file that is dated 1970
            taken = taken.astimezone()
    analysis = breakdown.analyse(trace, skip_set_up=saved_notes is not None)
    return AnalysedCapture(
        path, taken, trace, analysis, saved_notes, whole_cell.analyse(whole, trace) if whole else None
    )
