"""The parts of the time in which a GPU works or ranks communicate. No moment is in two of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ipygpu.profiling.traces import intervals
from ipygpu.profiling.traces.intervals import Spans, joined, without
from ipygpu.profiling.traces.model import Kind, Trace

ON_DEVICE = (Kind.KERNEL, Kind.COLLECTIVE, Kind.DEVICE_COPY, Kind.TRANSFER)


class Layers(NamedTuple):
    device: Spans
    communication: Spans
    """Only what is exposed, which means that nothing computes beside it."""
    transfer: Spans
    busy: Spans
    """The GPUs' share of those three."""
    collectives: Spans
    """Exposed or not."""


def of(trace: Trace, devices: Sequence[str]) -> Layers:
    def on_gpus(kind: Kind) -> Spans:
        return joined(*(trace.during(kind, device=name) for name in devices))

    compute, collectives = on_gpus(Kind.KERNEL), on_gpus(Kind.COLLECTIVE)
    exposed = without(collectives, compute)
    device = joined(compute, without(on_gpus(Kind.DEVICE_COPY), exposed))
    transfer = without(on_gpus(Kind.TRANSFER), joined(device, exposed))
    busy = joined(device, exposed, transfer)
    if (on_host := trace.during(Kind.COLLECTIVE)).total:
        hiding = intervals.joined(busy, trace.during(Kind.OP, Kind.INPUT, Kind.COMPILE))
        exposed, collectives = joined(exposed, without(on_host, hiding)), joined(collectives, on_host)
    return Layers(device, exposed, transfer, busy, collectives)
