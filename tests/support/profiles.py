"""What a real capture holds. How many of its steps are steady depends on the machine; how many it has does not."""

from pathlib import Path

from ipygpu.profiling.analysis import steps
from ipygpu.profiling.traces import files, intervals
from ipygpu.profiling.traces.model import Kind

RELEASED = Path(__file__).parents[1] / "profiling/released"
"""Captures that version 0.1.0 took, each beside the JSON that it gave for them."""


def _opened(found):
    trace = files.read(Path(found["path"]), lambda share: None)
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


def finding(result, code):
    (found,) = (finding for finding in result["findings"] if finding["code"] == code)
    return found


def advice(result):
    """All that a profile tells the user to do, apart from marking steps."""
    fixes = [finding["fix"] for finding in result["findings"] if finding["code"] != "no-steps"]
    return " ".join(text for fix in fixes for text in (fix["text"], *fix["commands"]) if text)
