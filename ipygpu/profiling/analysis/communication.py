"""The collectives of one rank."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from ipygpu.profiling.analysis.breakdown import Analysis
from ipygpu.profiling.analysis.operations import ops_on
from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.model import Kind, Trace

_SORTS = {
    "all-reduce": re.compile(r"all_?reduce|cross_device_reduce", re.IGNORECASE),
    "all-gather": re.compile(r"all_?gather", re.IGNORECASE),
    "reduce-scatter": re.compile(r"reduce_?scatter", re.IGNORECASE),
    "broadcast": re.compile(r"broadcast", re.IGNORECASE),
}


@dataclass(frozen=True)
class Communication:
    """In the analysed time."""

    count: int
    time: int
    exposed: int
    sort: str
    """What nearly all of them are, such as "all-reduce", or else "collective"."""

    @property
    def hidden(self) -> int:
        return self.time - self.exposed


def describe(trace: Trace, analysis: Analysis) -> Communication | None:
    places = dict.fromkeys((analysis.busiest, None))
    ops = [op for place in places for op in ops_on(trace, place, Kind.COLLECTIVE, analysis.window)]
    if not ops:
        return None
    sorts: Counter[str] = Counter()
    for op in ops:
        sorts[next((sort for sort, pattern in _SORTS.items() if pattern.search(op.name)), "collective")] += op.count
    (sort, most), count = sorts.most_common(1)[0], sorts.total()
    return Communication(
        count=count,
        time=intervals.overlap(analysis.layers.collectives, analysis.window),
        exposed=analysis.split.parts["communication"],
        sort=sort if most >= 0.9 * count else "collective",
    )
