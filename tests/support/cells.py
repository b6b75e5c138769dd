"""Constructed captures with the whole cell's measures, written in format 1 with none of ipygpu's own code."""

import json

from tests.support.captures import kineto, span

CLOCK = 5_000_000_000
"""The cell's clock when it starts. The trace's own is `_TRACE_START` then."""
_TRACE_START = 1_700_000_000_000_000
SOURCE = [
    "def clean(rows):",
    "    return tidy(rows)",
    "for rows in loader:",
    "    loss = model(clean(rows))",
    "    loss.item()",
]
# (activity, the lines from the outermost inwards, whether the innermost makes a batch)
STACKS = {
    "clean": ("python", [4, 2], False),
    "launch": ("framework", [4], False),
    "item": ("python", [5], False),
    "fetch": ("input", [3], False),
    "load": ("input", [2], True),
    "compile": ("compile", [4], False),
}


class Builder:
    """Times are in milliseconds from the cell's start."""

    def __init__(self):
        self.now, self.samples, self.loading, self.steps, self.events = 0, [], [], [], []
        self.details = {}

    def run(self, stack, length):
        self.samples.append([_clock(self.now), _clock(self.now + length), list(STACKS).index(stack)])
        self.now += length

    def load(self, length):
        """In a worker, from now on."""
        self.loading.append([_clock(self.now), _clock(self.now + length), list(STACKS).index("load")])

    def trace(self, category, name, length, after=0):
        thread = 7 if category == "kernel" else 1
        self.events.append(
            span(category, name, _TRACE_START + (self.now + after) * 1000, length * 1000, thread, device=0)
        )

    def end_step(self, start):
        self.trace("user_annotation", f"ProfilerStep#{len(self.steps)}", self.now - start, start - self.now)
        self.steps.append([_clock(start), _clock(self.now), 1, _clock(self.now) - _clock(start)])

    def save(self, folder, captured_steps=21):
        end = self.steps[:captured_steps][-1][1] if self.steps else _clock(self.now)
        events = [event for event in self.events if (event["ts"] - _TRACE_START) * 1000 < end - CLOCK]
        late, prompt = (span("user_annotation", f"ipygpu: clock {CLOCK - lag}", _TRACE_START, 0) for lag in (9**7, 0))
        folder.mkdir(parents=True)
        (folder / "host.pt.trace.json").write_bytes(kineto([late, prompt, *events]))
        saved = {
            "format": 1,
            "capture": "host.pt.trace.json",
            "taken": "2026-01-02T03:04:05+01:00",
            "start": CLOCK,
            "end": _clock(self.now),
            "framework": "torch",
            "cores": 4,
            "captured_from": CLOCK,
            "captured_to": end,
            "own_file": "<cell>",
            "stacks": [_stack(*stack) for stack in STACKS.values()],
            "sources": {"<cell>": {"title": "the cell", "lines": dict(enumerate(SOURCE, 1))}},
            "samples": self.samples,
            "loading": self.loading,
            "steps": self.steps,
            "pauses": [],
        }
        (folder / "ipygpu-cell.json").write_text(json.dumps(saved | self.details))
        return folder


def _clock(milliseconds):
    return CLOCK + round(milliseconds * 1e6)


def _stack(activity, lines, makes_batch):
    places = [
        {"file": "<cell>", "line": line, "function": "clean" if line == 2 else "<module>", "first_line": 1}
        for line in lines
    ]
    return {"activity": activity, "places": places, "makes_batch": makes_batch}


def training(folder, count=40, *, fetch=lambda step: 0, clean=lambda step: 71, gpu=27, kernel="gemm", **details):
    """Each step fetches, cleans, takes 2 ms to launch a kernel, and waits for it. The GPU works only then."""
    cell = Builder()
    cell.details = details
    for step in range(count):
        start = cell.now
        if wait := fetch(step):
            cell.trace("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", wait)
            cell.load(wait)
            cell.load(wait)
            cell.run("fetch", wait)
        cell.run("clean", clean(step))
        cell.trace("cuda_runtime", "cudaLaunchKernel", 0.1)
        cell.run("launch", 2)
        cell.trace("kernel", kernel, gpu)
        cell.trace("cuda_runtime", "cudaStreamSynchronize", gpu)
        cell.run("item", gpu)
        cell.end_step(start)
    return cell.save(folder)
