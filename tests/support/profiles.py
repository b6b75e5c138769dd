"""What a real capture holds. How many of its steps are steady depends on the machine; how many it has does not."""

from pathlib import Path

from ipygpu.profiling import readers, steps


def step_times(found):
    """Each step's milliseconds, warm-up included, in the capture that the JSON `found` describes."""
    marked = steps.find(readers.read(Path(found["path"]), lambda share: None))
    return ((marked.ends - marked.starts) / 1e6).tolist()
