"""PyTorch's captures: Kineto's flavour of the Chrome trace format."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from ipygpu.frameworks.base.profiler import CLOCK_MARK, UNFINISHED_MARK, TraceFormat
from ipygpu.profiling.traces import kinds, kineto_times
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.kineto_json import Details, Document, Event
from ipygpu.profiling.traces.model import Function, Kind, Lane, Progress, Trace

# Kineto has renamed its categories, so each has two or three spellings.
_ON_DEVICE = {
    "kernel": Kind.KERNEL,
    "memcpy": Kind.TRANSFER,
    "gpu_memcpy": Kind.TRANSFER,
    "memset": Kind.DEVICE_COPY,
    "gpu_memset": Kind.DEVICE_COPY,
}
# From outer to inner, which decides between events that have the same start and end.
_ON_HOST = {
    "user_annotation": Kind.ANNOTATION,
    "operator": Kind.OP,
    "cpu_op": Kind.OP,
    "runtime": Kind.LAUNCH,
    "cuda_runtime": Kind.LAUNCH,
    "cuda_driver": Kind.LAUNCH,
    "overhead": Kind.STARTUP,
}
_DEPTHS = {category: depth for depth, category in enumerate(_ON_HOST)}
_LOADING = re.compile(r"(Module|Function) Loading")
_FRAME = re.compile(r"(.+?)\((\d{1,9})\): (.+)")
_LIBRARY = re.compile(r"(site|dist)-packages[/\\]|lib(64)?/python\d|(^|\\)Lib\\|^<frozen |^torch/")
_NOT_NVIDIA = re.compile(r"AMD|Radeon|Instinct|\bMI\d|gfx\d|Intel")
_SPANS_AND_ARROWS = ("X", "f", "s")
_INVALID = (TypeError, AttributeError, OverflowError)
_NO_DETAILS, _EMPTY = Details(), Event()
_UNUSED, _WINDOW, _COUNTED = -1, -2, -3
_MOST_REMEMBERED = 50_000


class _Use(IntEnum):
    WORK = 0
    PYTHON = 1
    STEP = 2
    MARK = 3


class _Role(NamedTuple):
    """All that is kept of an event but its times and ids. Thousands of events share one."""

    use: _Use
    name: str = ""
    place: tuple[str, str, str] = ("", "", "")
    """The device, which is empty on the host, the process and the thread."""
    kind: Kind = Kind.OTHER
    depth: int = 0
    size: int | None = None
    function: Function | None = None


class _Spans(NamedTuple):
    roles: Array
    starts: Array
    ends: Array
    links: Array
    serials: Array
    """PyTorch numbers operations and Python calls as they begin."""

    def pick(self, which: Array) -> _Spans:
        return _Spans(*(column[which] for column in self))


def read(content: list[bytes], progress: Progress) -> Trace:
    document, reader = Document(content.pop()), _Reader()
    try:
        for events in document.batches(progress):
            reader.take(events)
    except RecursionError:
        document.has_events = False
    if not document.has_events or not (reader.roles.is_kineto or "schemaVersion" in document.fields):
        raise ValueError(
            "is JSON, but not a trace from PyTorch's profiler. For TensorFlow and JAX, open the .xplane.pb"
        )
    if not (document.has_only_events and reader.has_only_events):
        raise ValueError("is damaged: its traceEvents list lacks some events, or holds something else")
    trace = reader.finish(document.fields.get("baseTimeNanoseconds"))
    _note_gpus(trace, document.fields.get("deviceProperties"))
    if isinstance(job := document.fields.get("distributedInfo"), dict):
        trace.rank, trace.world_size = _count(job.get("rank")), _count(job.get("world_size")) or None
    return trace


def _note_gpus(trace: Trace, properties: object) -> None:
    for gpu in properties if isinstance(properties, list) else ():
        if isinstance(gpu, dict) and isinstance(gpu.get("id"), int):
            device, model = f"GPU {gpu['id']}", gpu["name"] if isinstance(gpu.get("name"), str) else None
            trace.gpus[device] = model
            major, minor = _count(gpu.get("computeMajor")), _count(gpu.get("computeMinor"))
            # AMD's cards give their own architecture's number here.
            is_nvidia = gpu.get("warpSize", 32) == 32 and not _NOT_NVIDIA.search(model or "")
            if is_nvidia and major and minor is not None:
                trace.capabilities[device] = major, minor


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 and value == int(value) else None


def _integer(value: object) -> int:
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise TypeError(value)


def _floats(values: list[Any]) -> Array:
    """A null becomes NaN."""
    if not set(map(type, values)) <= {int, float, type(None)}:
        raise TypeError(values)
    return np.array(values, np.float64)


def _function(frame: str) -> Function | None:
    found = _FRAME.fullmatch(frame)
    return Function(found[1], int(found[2]), found[3]) if found and not frame.startswith("nn.Module:") else None


def _caller(stack: object) -> Function | None:
    """The innermost of the user's own frames."""
    functions = (_function(frame.strip()) for frame in re.split(r"[;\n]", stack)) if isinstance(stack, str) else ()
    return next((function for function in functions if function and not _LIBRARY.search(function.file)), None)


def _thread(process: object, thread: object) -> tuple[str, str]:
    if not all(isinstance(part, int | str | float | None) for part in (process, thread)):
        raise TypeError(process, thread)
    process, thread = (
        int(part) if isinstance(part, float) and part.is_integer() else part for part in (process, thread)
    )
    return str(process), str(thread)


class _Roles(dict[tuple[Any, ...], int]):
    """From an event's fields to the number of its role. Each set of fields is worked out once."""

    def __init__(self) -> None:
        self.numbers: dict[_Role, int] = {}
        self.is_kineto = False

    def __missing__(self, fields: tuple[Any, ...]) -> int:
        if len(self) > _MOST_REMEMBERED:  # the names of built-ins hold addresses, so there may be no end of them
            self.clear()
        number = self[fields] = self.number(*fields)
        return number

    def number(self, category: str, name: Any, process: Any, thread: Any, device: Any, size: Any, stack: Any) -> int:
        category = category.lower()
        self.is_kineto |= category == "trace" or category in _ON_DEVICE or category in _ON_HOST
        if category in _ON_DEVICE:
            place = (f"GPU {_integer(process if device is UNSET else device)}", *_thread(process, thread))
            kind = Kind.DEVICE_COPY if name.startswith("Memcpy DtoD") else _ON_DEVICE[category]
            kind = kinds.of_kernel(name) if kind == Kind.KERNEL else kind
            role = _Role(_Use.WORK, name, place, kind, size=None if size is UNSET else _integer(size))
        elif category == "python_function" and isinstance(name, str) and (function := _function(name)):
            role = _Role(_Use.PYTHON, place=("", *_thread(process, thread)), function=function)
        elif category not in _ON_HOST or (category == "overhead" and not _LOADING.search(str(name))):
            return {"trace": _WINDOW, "cuda_profiler_range": _COUNTED}.get(category, _UNUSED)
        elif name.startswith("ProfilerStep#"):
            role = _Role(_Use.STEP)
        elif name == UNFINISHED_MARK or name.startswith(CLOCK_MARK):
            role = _Role(_Use.MARK, name)
        else:
            place, kind = ("", *_thread(process, thread)), kinds.on_host(name, _ON_HOST[category])
            role = _Role(_Use.WORK, name, place, kind, _DEPTHS[category], function=_caller(stack))
        return self.numbers.setdefault(role, len(self.numbers))


class _Reader:
    def __init__(self) -> None:
        self._trace = Trace(TraceFormat.KINETO)
        # Roles, starts, lengths, links and serials.
        self._columns: list[array[Any]] = [array(code) for code in "iddqd"]
        self._windows: list[tuple[float, float]] = []
        self._thread_names: dict[tuple[str, str], str] = {}
        self._count = 0
        self.roles = _Roles()
        self.has_only_events = True

    def take(self, events: list[Event]) -> None:
        try:
            self._take_spans([event for event in events if event.ph == "X"])
            self._take_others([event for event in events if event.ph not in _SPANS_AND_ARROWS])
        except _INVALID:
            if len(events) == 1:
                raise ValueError(
                    f"is damaged: event {self._count + 1} has a field that is missing or invalid"
                ) from None
            for event in events:  # to find which
                self.take([event])
            raise
        self._count += len(events)

    def _take_spans(self, events: list[Event]) -> None:
        """Nearly all of the reader's time goes here, so it works on columns and calls no function for an event."""
        details = [event.args if type(event.args) is Details else _NO_DETAILS for event in events]
        fields = [
            (event.cat, event.name, event.pid, event.tid, args.device, args.size, args.stack)
            for event, args in zip(events, details, strict=True)
        ]
        try:
            roles = list(map(self.roles.__getitem__, fields))
        except TypeError:  # a list can't be a key, but it may stand in a field that this event has no use for
            roles = [self.roles.number(*each) for each in fields]
        if min(roles, default=0) < 0:
            self._trace.counted_kernels += roles.count(_COUNTED)
            windows = [(event.ts, event.dur) for event, role in zip(events, roles, strict=True) if role == _WINDOW]
            self._windows += [pair for pair in windows if all(type(x) in (int, float) and abs(x) < 2**63 for x in pair)]
            used = [index for index, role in enumerate(roles) if role >= 0]
            events, details, roles = [events[i] for i in used], [details[i] for i in used], [roles[i] for i in used]
        links = [args.correlation for args in details]
        serials = [args.external_id or args.python_id for args in details]
        numbers, starts, lengths, all_links, all_serials = self._columns
        numbers.fromlist(roles)
        starts.frombytes(_floats([event.ts for event in events]).tobytes())
        lengths.frombytes(_floats([event.dur for event in events]).tobytes())
        all_links.fromlist([link if type(link) is int else _integer(link) for link in links])
        all_serials.fromlist([serial if type(serial) is int else 0 for serial in serials])

    def _take_others(self, events: list[Event]) -> None:
        peaks: dict[tuple[Any, Any], int] = {}
        for event in events:
            args = event.args if type(event.args) is Details else _NO_DETAILS
            if event.ph is UNSET:
                self.has_only_events &= event == _EMPTY
            elif event.name == "[memory]":
                if args.allocated is not UNSET:
                    size = args.allocated if type(args.allocated) is int else _integer(args.allocated)
                    if size > peaks.get((args.device_type, args.device_id), -1):
                        peaks[args.device_type, args.device_id] = size
            elif event.name == "thread_name":
                if UNSET not in (args.name, event.pid, event.tid):
                    thread, name = _thread(event.pid, event.tid), str(args.name).strip()
                    self._thread_names[thread] = min(name, self._thread_names.get(thread, name))
            elif event.ph in ("B", "E") or len(event.ph) != 1:
                raise ValueError("has events of a kind that PyTorch's profiler does not write")
        for (device_type, device), size in peaks.items():
            self._trace.note_peak(f"GPU {_integer(device)}" if _integer(device_type) else "CPU", size)

    def finish(self, base: object) -> Trace:
        """Everything is put in an order of its own, so that the order of the file's events changes nothing."""
        trace = self._trace
        roles = sorted(self.roles.numbers, key=lambda role: (*role[:5], role.size or 0, role.function or ()))
        spans = self._timed_spans(roles, base)
        counts = np.bincount(spans.roles, minlength=len(roles)).tolist()
        uses = np.array([role.use for role in roles], np.int8)[spans.roles]
        # A call stack tells less than the calls themselves, so it counts only where there are none.
        with_functions = _Use.PYTHON if (uses == _Use.PYTHON).any() else _Use.WORK
        ops, functions = np.full((2, len(roles)), -1, np.int64)
        for number, (role, count) in enumerate(zip(roles, counts, strict=True)):
            if count and role.use == _Use.WORK:
                op = ops[number] = trace.op(role.name, role.kind)
                if role.size is not None:
                    trace.copied[op] = trace.copied.get(op, 0) + count * role.size
            if count and role.use == with_functions and role.function:
                functions[number] = trace.function(role.function)
        self._note_steps(roles, spans.pick(uses == _Use.STEP), spans.pick(uses == _Use.MARK))
        threads: dict[tuple[str, str, str], int] = {}
        trace.lanes = sorted(
            self._lanes(roles, spans, ops, threads), key=lambda lane: (lane.device or "", lane.starts[0])
        )
        trace.python = list(self._lanes(roles, spans._replace(links=np.zeros_like(uses)), functions, threads))
        trace.names = {name for name, _ in trace.ops}
        trace.peaks = dict(sorted(trace.peaks.items()))
        return trace

    def _timed_spans(self, roles: list[_Role], base: object) -> _Spans:
        """In nanoseconds since the first of them, and with indexes into `roles`."""
        numbers, starts, lengths, links, serials = (np.array(self._columns.pop(0)) for _ in range(5))
        numbers = np.argsort([self.roles.numbers[role] for role in roles]).astype(np.int32)[numbers]
        # A mark is an instant, and may come long before any work. It is not to be taken for a record with no time.
        is_mark = np.array([role.use == _Use.MARK for role in roles], bool)[numbers]
        lengths[is_mark & (lengths == 0) & (starts != 0)] = 0.001
        keep = kineto_times.possible(starts, lengths, self._windows)
        on_device = np.array([bool(role.place[0]) for role in roles], bool)[numbers[~keep]]
        self._trace.untimed_on_device, self._trace.untimed_on_host = int(on_device.sum()), int((~on_device).sum())
        starts, origin = starts[keep], 0.0
        if len(starts):
            origin = float(starts.min())
            self._trace.note_beginning(origin * 1000 + (base if isinstance(base, int) and 0 < base < 2**63 else 0))
        starts = kineto_times.nanoseconds(starts, origin)
        return _Spans(
            numbers[keep], starts, starts + kineto_times.nanoseconds(lengths[keep]), links[keep], serials[keep]
        )

    def _note_steps(self, roles: list[_Role], steps: _Spans, marks: _Spans) -> None:
        unfinished = []
        for number, start in zip(marks.roles.tolist(), marks.starts.tolist(), strict=True):
            if roles[number].name == UNFINISHED_MARK:
                unfinished.append(start)
            else:
                self._trace.note_clock(roles[number].name, start)
        self._trace.steps = [
            (start, end)
            for start, end in sorted(zip(steps.starts.tolist(), steps.ends.tolist(), strict=True))
            if not any(start <= mark <= end for mark in unfinished)
        ]

    def _lanes(
        self, roles: list[_Role], spans: _Spans, ops: Array, threads: dict[tuple[str, str, str], int]
    ) -> Iterator[Lane]:
        """`ops` has an entry for each role, which is negative for those to leave out."""
        places = sorted({role.place for role, op in zip(roles, ops.tolist(), strict=True) if op >= 0})
        numbers = {place: number for number, place in enumerate(places)}
        lanes = np.where(ops >= 0, [numbers.get(role.place, -1) for role in roles], -1).astype(np.int32)[spans.roles]
        depths = np.array([role.depth for role in roles], np.int8)
        by_lane = np.argsort(lanes, kind="stable")
        groups = np.split(by_lane, np.searchsorted(lanes[by_lane], range(len(places))))[1:]
        for place, group in zip(places, groups, strict=True):
            own = spans.pick(group)
            own = own.pick(np.lexsort((own.links, own.roles, own.serials, depths[own.roles], -own.ends, own.starts)))
            device, process, thread = place
            label = f"stream {thread.removeprefix('stream ')}" if device else f"thread {thread}"
            yield Lane(
                self._thread_names.get((process, thread), label),
                device or None,
                own.starts,
                own.ends,
                ops[own.roles],
                own.links if own.links.any() else None,
                0 if device else threads.setdefault(place, len(threads) + 1),
            )
