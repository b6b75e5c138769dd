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


def work_in_steps(found):
    """The share of the CPU's operations, from the first steady step on, that ran within steps."""
    trace, marked = _opened(found)
    work, steady = trace.during(Kind.OP), marked.steady
    later = intervals.of([(int(steady.starts[0]), int(work.ends[-1]))])
    return intervals.overlap(work, steady) / intervals.overlap(work, later)
