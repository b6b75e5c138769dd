"""What a real capture holds. How many of its steps are steady depends on the machine; how many it has does not."""

from pathlib import Path

from ipygpu.profiling import intervals, readers, steps
from ipygpu.profiling.trace import Kind


def _opened(found):
    trace = readers.read(Path(found["path"]), lambda share: None)
    return trace, steps.find(trace)


def step_times(found):
    """Each step's milliseconds, warm-up included, in the capture that the JSON `found` describes."""
    _, marked = _opened(found)
    return ((marked.ends - marked.starts) / 1e6).tolist()


def input_times(found):
    """The part of each in which the host waited for a batch."""
    trace, marked = _opened(found)
    return (intervals.within(trace.during(Kind.INPUT), marked.starts, marked.ends) / 1e6).tolist()
