"""The advisor for a cell that waits for its batches."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import percent
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.loaders import InputAdvice, SlowInput
from ipygpu.profiling import profilers
from ipygpu.profiling.advisors import evidence, host
from ipygpu.profiling.advisors.fixes import NO_ADVICE
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.lines import Line
from ipygpu.profiling.traces.model import Kind

_LEAST_TIME_NS = 100_000_000
_SLOW_LINE_NS = 2_000_000
_SLOW_LOADER_NS = 10_000_000
_PLAIN_PYTHON_SHARE = 0.1
_WORKING_SHARE = 0.5


def input_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "input":
        return
    cell, found = capture.cell, capture.costliest("input")
    line = found[0] if found else None
    is_estimate = cell and cell.is_input_estimated and not capture.is_typical
    facts = [Evidence("waiting", evidence.amount_of(capture, "input") + (", estimated" if is_estimate else ""))]
    facts += evidence.of_line(line) if line else []
    if _is_only_overhead(capture, line):
        title = "There is so little work for each batch that fetching it is a large part of the time."
        fix = host.for_short_steps(capture)
        yield Finding(
            "input-bound", "warning" if fix else "info", title, tuple(facts), fix or NO_ADVICE, capture.framework
        )
        return
    is_in_users_code = bool(line and line.makes_batches)
    advice = _ask_the_loader(capture, line if is_in_users_code else None)
    if not is_in_users_code:
        facts += evidence.longest_op(capture, "slowest stage", Kind.PIPELINE)
    facts += advice.evidence
    facts.append(evidence.could_save_share(capture.split.share("input"), "the whole wait"))
    facts += _computes_or_blocks(line) if line and is_in_users_code else evidence.cpu_use(capture)
    fix = advice.fix or _make_it_cheaper(line if is_in_users_code else None)
    yield Finding("input-bound", "warning", "The input pipeline can't keep up.", tuple(facts), fix, capture.framework)


def _is_only_overhead(capture: AnalysedCapture, line: Line | None) -> bool:
    """Any loader takes a few milliseconds to hand over a batch. That is a fault only if a GPU waits for it."""
    cell, loader = capture.cell, capture.loader
    if cell is None or capture.analysis.devices:
        return False
    batches = cell.split.steps or (loader.batches if loader else 0) or 1
    if line and line.makes_batches:
        return line.input < max(_LEAST_TIME_NS, _SLOW_LINE_NS * batches)
    return cell.split.parts["input"] < max(_LEAST_TIME_NS, _SLOW_LOADER_NS * batches)


def _ask_the_loader(capture: AnalysedCapture, line: Line | None) -> InputAdvice:
    cell, loader = capture.cell, capture.loader
    details = cell.cell.details if cell else None
    if loader is None and line:  # the trace's own loader may be another one
        return InputAdvice()
    slow = SlowInput(
        loader,
        [name for name, _ in capture.trace.ops],
        details.cores if details else None,
        epochs=details.epochs if details else 1,
        is_in_users_code=line is not None,
        is_plain_python=bool(line and line.in_bytecode > _PLAIN_PYTHON_SHARE * line.time),
        are_workers_idle=bool(cell and cell.loading_share is not None and cell.loading_share < _WORKING_SHARE),
    )
    return profilers.of_any(loader.framework if loader else capture.framework).advise_on_input(slow)


def _computes_or_blocks(line: Line) -> list[Evidence]:
    share = line.computing_share
    if share is None:
        return []
    if share >= _WORKING_SHARE:
        return [Evidence("CPU", f"that line computes, or queues for a core, for {percent(share)} of its time")]
    return [Evidence("CPU", f"that line is blocked for {percent(1 - share)} of its time, as by a sleep or a read")]


def _make_it_cheaper(line: Line | None) -> Fix:
    if line:
        return Fix(f"Make {evidence.name_of(line)} cheaper, or do its work once, before you train.")
    return Fix("Make each batch cheaper to prepare, or prepare the data once, before you train.")


def first_epoch(capture: AnalysedCapture) -> Iterator[Finding]:
    cell = capture.cell
    if cell and cell.first_epoch_wait:
        facts = [Evidence("waiting", f"{evidence.amount(cell.first_epoch_wait, 0)}, which counts as warm-up")]
        facts += evidence.of_line(max(cell.lines, key=lambda line: line.warm_up)) if cell.lines else []
        title = f"Only {evidence.slow_start(cell)} slow for lack of input, as when a cache is being filled."
        yield Finding("slow-first-epoch", "info", title, tuple(facts), NO_ADVICE, capture.framework)
