"""What the names of NVTX ranges mean."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from ipygpu.profiling.traces import kinds, untimed
from ipygpu.profiling.traces.model import Kind, Lane, Trace

_MOST_ALIKE = 200
"""Of names that differ only in their numbers. A model's layers stay apart, and a counter's values don't."""
_MOST_NAMES = 50_000
_LONGEST_NAME = 1000
_DETAILS = re.compile(
    r", (seq|stashed seq|op_id|sizes|input_op_ids) ?= ?"
)  # torch.autograd.profiler.emit_nvtx adds them
_NUMBER = re.compile(r"0x[0-9a-f]+|\b(?=[a-f-]{0,36}\d)[0-9a-f-]{12,}\b|\d+")
_OP = re.compile(r"(aten|prims?|_?c10d\w*|autograd|torch::autograd)::|\w+Backward\d+$")
_CUSTOM_OP = re.compile(r"[a-z_]\w*::\w+$|\w+Backward$")
_BOOKKEEPING = re.compile(r"nccl[A-Z:]|record_param_comms$|detach_?$")
_LIBRARY = re.compile(r"(?i)nccl|nvshmem|cublas|cudnn|cccl|tsl$|ucx|mpi$")
_PROFILER_STEP = "ProfilerStep#N"
_STEP = re.compile(
    r"(?i:(train|training|global)[ _./-]?(step|iter|iteration)|iter|iteration)([ _#:=-]*N)?$|(?i:step)[ _#:=-]*N$"
)
_MAYBE_STEP = re.compile(r"(?i:step)$|(?i:batch)([ _#:=-]*N)?$")
"""These may be only the optimiser's part of a step, or the loading of its batch."""


class Names:
    """Numbers the ranges' names as they are read. Which of them are too many to keep is known only at the end."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, Kind], int] = {}
        self._known: dict[tuple[str, str | None, str | None], int] = {}
        self._alike: Counter[str] = Counter()

    def number(self, text: str, domain: str | None) -> int:
        details = _DETAILS.search(text)
        name, first_detail = (text[: details.start()], details[1]) if details else (text, None)
        key = name[:_LONGEST_NAME], first_detail, domain
        if key in self._known:
            return self._known[key]
        name, kind = key[0] or "unnamed", _kind(*key)
        family = _NUMBER.sub("N", name)
        if (name, kind) not in self._numbers:
            if len(self._numbers) >= _MOST_NAMES and (family, kind) not in self._numbers:
                return self._numbers.setdefault(("other NVTX ranges", Kind.OTHER), len(self._numbers))
            self._alike[family] += 1
            if self._alike[family] > _MOST_ALIKE or _may_mark_steps(family):
                return self._numbers.setdefault((family, kind), len(self._numbers))
        self._known[key] = number = self._numbers.setdefault((name, kind), len(self._numbers))
        return number

    def ops(self, trace: Trace) -> list[int]:
        """The op for each number."""
        families = [(name, _NUMBER.sub("N", name), kind) for name, kind in self._numbers]
        return [
            trace.op(family if self._alike[family] > _MOST_ALIKE else name, kind) for name, family, kind in families
        ]


def _kind(name: str, first_detail: str | None, domain: str | None) -> Kind:
    if _BOOKKEEPING.match(name) or (domain and _LIBRARY.match(domain)):
        return Kind.OTHER
    # Only what autograd records has a sequence number. The user's record_function has just an op_id.
    is_op = _OP.match(name) or (first_detail and (first_detail.endswith("seq") or _CUSTOM_OP.match(name)))
    return kinds.on_host(name, Kind.OP if is_op else Kind.ANNOTATION)


def _may_mark_steps(family: str) -> bool:
    return family == _PROFILER_STEP or bool(_STEP.match(family) or _MAYBE_STEP.match(family))


def take_steps(trace: Trace, preferred_threads: Collection[int]) -> None:
    """Move the ranges that mark steps out of the lanes. One thread's stand for all: each rank marks the same steps."""
    names = {op: name for (name, kind), op in trace.ops.items() if kind == Kind.ANNOTATION and _may_mark_steps(name)}
    found: dict[int, list[Lane]] = defaultdict(list)
    for lane in trace.lanes:
        for op in np.intersect1d(lane.ops, list(names)).tolist() if names and not lane.device else ():
            marks = untimed.only(lane, lane.ops == op)
            if _are_steps(names[op], marks):
                found[int(op)].append(marks)
    if not found:
        return
    best = {
        op: max(lanes, key=lambda lane: (lane.thread in preferred_threads, len(lane.ops), -lane.thread))
        for op, lanes in found.items()
    }
    chosen = max(
        best, key=lambda op: (names[op] == _PROFILER_STEP, best[op].thread in preferred_threads, _total(best[op]))
    )
    trace.steps = sorted(zip(best[chosen].starts.tolist(), best[chosen].ends.tolist(), strict=True))
    lanes = [lane if lane.device else untimed.only(lane, lane.ops != chosen) for lane in trace.lanes]
    trace.lanes = [lane for lane in lanes if len(lane.ops)]


def _are_steps(name: str, marks: Lane) -> bool:
    if len(marks.ops) < 2:
        return name == _PROFILER_STEP
    return not _MAYBE_STEP.match(name) or _total(marks) > 0.8 * int(marks.ends.max() - marks.starts.min())


def _total(lane: Lane) -> int:
    return int((lane.ends - lane.starts).sum())
