"""TensorFlow's and JAX's captures: `.xplane.pb`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ipygpu.frameworks.base.profiler import CLOCK_MARK, DRAIN_MARK, INPUT_MARK, TraceFormat
from ipygpu.profiling.traces import kinds, untimed
from ipygpu.profiling.traces import xplane_schema as schema
from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import Function, Kind, Lane, Progress, Trace

_NOT_A_CAPTURE = "is not a capture from TensorFlow, JAX or PyTorch, or it is cut short or damaged"
_HOST_KINDS = tuple(
    (kind, re.compile(pattern))
    for kind, pattern in (
        (Kind.INPUT, rf"IteratorGetNext(AsOptional)?Op::DoCompute|{INPUT_MARK}$"),
        (
            Kind.COMPILE,
            r"tf\.function-graph_building|backend_compile|lower_(sharding|parallel)_\w+|trace_to_jaxpr"
            r"|\w*(Compiler|Client)::(Compile|RunBackend|RunHloPasses)|XlaCompile|HLO passes|HLO Transforms",
        ),
        (Kind.WAIT, r".*(Synchronize|BlockHostUntilDone|::Await|\(wait for|np\.asarray\(jax)|Iterator::.*Prefetch$"),
        (Kind.WAIT, rf"InstantiatedCapturedFunction::|{DRAIN_MARK}$"),
        (Kind.PIPELINE, r"Iterator::|[^:\s]+:(Eager)?PyFunc(Stateless)?$"),
        (Kind.OTHER, r"[^:\s]+:(__\w+|\w*PartitionedCall|\w*IteratorGetNext\w*|_Arg|_Retval|\w*(While|If)|_?Xla\w+)$"),
        (Kind.OP, r"[^:\s]+:[A-Z_]\w*$|EagerLocalExecute: (?!__|\w*Iterator|\w*Optional)"),
    )
)
_LEFT_OUT = ("EagerKernelExecute", "KernelAndDeviceFunc::Run")  # an eager operation's time would go to them
_PYTHON_CALL = re.compile(r"\$(.+):(\d{1,9}) (\S+)$")  # a built-in has no file and line
_API_CALL = re.compile(r"(cu|cuda|hip)[A-Z][a-z]\w*$")
_CHUNK = 50_000
_LINK = "correlation_id"


def read(content: list[bytes], progress: Progress) -> Trace:
    size, done = len(content[0]), 0
    trace = Trace(TraceFormat.XPLANE)
    device_steps: dict[str, tuple[int, int]] = {}
    threads = itertools.count(1)

    def report_progress(before: int, length: int, share: float) -> None:
        progress((before + share * length) / size)

    try:
        space = schema.parse(schema.Space, content.pop())
        trace.profiler_errors = [_text(line) for line in (*space.errors, *space.warnings)]
        planes = [_Plane(schema.parse(schema.Plane, data), trace, device_steps, threads) for data in space.planes]
        del space
        if not any(plane.name.startswith(("/host:", "/device:")) for plane in planes):
            raise ValueError(_NOT_A_CAPTURE)
        for plane in planes:
            for data in plane.lines:
                plane.read_line(schema.parse(schema.Line, data), partial(report_progress, done, len(data)))
                done += len(data)
    except DecodeError:
        raise ValueError(_NOT_A_CAPTURE) from None
    if trace.steps:
        trace.device_steps.clear()
    trace.steps = trace.steps or list(device_steps.values())
    untimed.leave_out(trace)
    return trace


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _times(events: Any, origin: int, progress: Progress, *, is_on_device: bool) -> tuple[Array, Array, Array]:
    """(ids, starts, ends). An event whose numbers can't be times ends before it starts."""
    chunks = []
    for first in range(0, len(events), _CHUNK):
        chunks.append(schema.columns(events[first : first + _CHUNK]))
        progress(first / len(events))
    ids, offsets, durations = np.concatenate(chunks, axis=1)
    starts, ends = offsets // 1000 + origin, (offsets + durations) // 1000 + origin
    impossible = (durations < 0) | (durations >= 2**62) | (offsets >= 2**62) | (offsets <= -(2**62))
    if is_on_device:
        impossible |= (offsets == 0) & (durations == 0)
    ends[impossible] = starts[impossible] - 1
    return ids, starts, ends


def _device_kind(name: str, stats: dict[str, Any]) -> Kind:
    if "memset_details" in stats or re.match(r"Memset|MemcpyD2D|CopyDeviceToDevice", name):
        return Kind.DEVICE_COPY
    return Kind.TRANSFER if "memcpy_details" in stats or name.startswith("Memcpy") else kinds.of_kernel(name)


def _host_kind(name: str, stats: dict[str, Any]) -> Kind:
    if _API_CALL.match(name):
        return kinds.on_host(name, Kind.LAUNCH)
    if "hlo_op" in stats:
        return Kind.OP
    return next(
        (kind for kind, pattern in _HOST_KINDS if pattern.match(name)), Kind.LAUNCH if _LINK in stats else Kind.OTHER
    )


def _shown_name(name: str, kind: Kind) -> str:
    if kind == Kind.LAUNCH and not re.match(r"(cu|cuda|hip)[A-Z]", name):
        return f"launch of {name.removeprefix('void ')}"  # it is named after its kernel
    return name.removeprefix("EagerLocalExecute: ")


class _Plane:
    """One device, or the host."""

    def __init__(
        self, message: Any, trace: Trace, device_steps: dict[str, tuple[int, int]], threads: Iterator[int]
    ) -> None:
        self._trace, self._device_steps, self._threads = trace, device_steps, threads
        self.name = _text(message.name)
        self._names = {entry.key: _text(entry.value.name) for entry in message.event_names}
        self._stat_names = {entry.key: _text(entry.value.name) for entry in message.stat_names}
        self._kinds: dict[int, tuple[Kind, dict[str, Any]]] = {}
        gpu = re.match(r"/device:GPU:(\d+)", self.name)
        self._device = f"GPU {gpu[1]}" if gpu else None
        self.lines = message.lines if gpu or self.name.startswith("/host:CPU") else ()
        if self._device:
            self._add_gpu(self._device, self._stats(message))
        elif self.name.startswith("/device:") and message.lines:
            trace.profiler_errors.append(f"{self.name} was left out: only GPUs and the host are read.")
        trace.note_beginning(self._stats(message).get("profile_start_time"))
        trace.names.update(self._stat_names.values())

    def _add_gpu(self, device: str, stats: dict[str, Any]) -> None:
        model, major, minor = (
            stats.get("gpu_device_name"),
            stats.get("compute_cap_major"),
            stats.get("compute_cap_minor", 0),
        )
        self._trace.gpus[device] = model if isinstance(model, str) else None
        # AMD's architectures are written in the same fields. Captures from before they were name no vendor.
        is_nvidia = str(stats.get("device_vendor", "nvidia")).lower() == "nvidia"
        if is_nvidia and isinstance(major, int) and isinstance(minor, int) and major > 0:
            self._trace.capabilities[device] = major, minor

    def _stats(self, holder: Any) -> dict[str, Any]:
        return {self._stat_names.get(stat.id, ""): self._value(stat) for stat in holder.stats}

    def _value(self, stat: Any) -> Any:
        if stat.ref:
            return self._stat_names.get(stat.ref, "")
        return _text(stat.text) or stat.signed or stat.unsigned

    def _event_stats(self, event: bytes) -> dict[str, Any]:
        return self._stats(schema.parse(schema.Event, event))

    def read_line(self, line: Any, progress: Progress) -> None:
        name, events = _text(line.name), line.events
        # A device's other lines repeat the work of its streams.
        if not events or (self._device and not name.startswith("Stream #") and name != "Steps"):
            return
        ids, starts, ends = _times(events, line.timestamp_ns, progress, is_on_device=bool(self._device))
        self._trace.note_beginning(line.timestamp_ns)
        if self._device and name == "Steps":
            self._trace.device_steps[self._device] = list(zip(starts.tolist(), ends.tolist(), strict=True))
            self._add_device_steps(ids, starts, ends)
            return

        ops, functions, links = self._read_events(events, ids, starts, ends)
        title, thread = (name, 0) if self._device else (re.sub(r"/-?\d+$", "", name), next(self._threads))
        lasts = (ends != starts) | bool(self._device)
        if (keep := (ops >= 0) & lasts).any():
            known = links[keep] if links.any() else None
            self._trace.lanes.append(Lane(title, self._device, starts[keep], ends[keep], ops[keep], known, thread))
        if (keep := (functions >= 0) & lasts).any():
            self._trace.python.append(Lane(title, None, starts[keep], ends[keep], functions[keep], None, thread))

    def _read_events(self, events: Any, ids: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """Each event's op, Python function and link. An event that is no op, or no function, has -1 there."""
        ops, links = np.full(len(ids), -1, np.int32), np.zeros(len(ids), np.int64)
        functions = np.full(len(ids), -1, np.int32)
        is_small = ids.min() >= 0 and ids.max() < 2**16  # small types sort fast
        order = np.argsort(ids.astype(np.uint16) if is_small else ids, kind="stable")
        for indexes in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
            op_name = self._names.get(int(ids[indexes[0]]), "unnamed")
            if op_name.startswith("$") and not self._device:
                functions[indexes] = self._function(op_name)
                continue
            kind, sample = self._classify(int(ids[indexes[0]]), events[int(indexes[0])])
            if "step_num" in sample and not self._device:
                finished = [index for index in indexes.tolist() if "step_num" in self._event_stats(events[index])]
                self._trace.steps += zip(starts[finished].tolist(), ends[finished].tolist(), strict=True)
            elif op_name == "MemoryAllocation":
                self._add_peaks(events, indexes)
            elif op_name.startswith(CLOCK_MARK):
                if ends[indexes[0]] >= starts[indexes[0]]:
                    self._trace.note_clock(op_name, int(starts[indexes[0]]))
            elif self._device or not op_name.startswith(_LEFT_OUT):
                ops[indexes] = op = self._trace.op(_shown_name(op_name, kind), kind)
                if _LINK in sample:
                    links[indexes] = self._links(events, indexes)
                if self._device and "memcpy_details" in sample:
                    self._add_copies(op, events, indexes[ends[indexes] >= starts[indexes]])
        return ops, functions, links

    def _function(self, name: str) -> int:
        call = _PYTHON_CALL.match(name[:1000])
        return self._trace.function(Function(call[1], int(call[2]), call[3])) if call else -1

    def _classify(self, event_id: int, event: bytes) -> tuple[Kind, dict[str, Any]]:
        """Events of one name are alike, so the first stands for all."""
        if event_id not in self._kinds:
            name, stats = self._names.get(event_id, ""), self._event_stats(event)
            self._kinds[event_id] = (_device_kind if self._device else _host_kind)(name, stats), stats
            self._trace.names.add(name)
        return self._kinds[event_id]

    def _links(self, events: Any, indexes: Array) -> list[int]:
        wanted = next(key for key, name in self._stat_names.items() if name == _LINK)
        links = []
        for index in indexes.tolist():
            stats = schema.parse(schema.Event, events[index]).stats
            link = next((stat.signed or stat.unsigned for stat in stats if stat.id == wanted), 0)
            links.append(link % 2**63)
        return links

    def _add_peaks(self, events: Any, indexes: Array) -> None:
        for index in indexes.tolist():
            stats = self._event_stats(events[index])
            held = stats.get("bytes_allocated"), stats.get("bytes_reserved", 0)
            if "allocator_name" in stats and all(isinstance(size, int) for size in held):
                self._trace.note_peak(str(stats["allocator_name"]), sum(held))  # type: ignore[arg-type]

    def _add_copies(self, op: int, events: Any, indexes: Array) -> None:
        for index in indexes.tolist():
            if size := re.search(r"\bsize:(\d{1,18})", str(self._event_stats(events[index]).get("memcpy_details"))):
                self._trace.copied[op] = self._trace.copied.get(op, 0) + int(size[1])

    def _add_device_steps(self, ids: Array, starts: Array, ends: Array) -> None:
        """A step lasts as long as on its slowest device."""
        for event_id, start, end in zip(ids.tolist(), starts.tolist(), ends.tolist(), strict=True):
            name = self._names.get(event_id, "")
            known = self._device_steps.get(name, (0, 0))
            if end - start > known[1] - known[0]:
                self._device_steps[name] = start, end
