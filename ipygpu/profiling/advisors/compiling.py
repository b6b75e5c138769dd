"""The advisor for a cell whose time goes on tracing and compiling."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.findings import Evidence, Finding
from ipygpu.frameworks.base.profiler import Problem
from ipygpu.profiling.advisors import evidence
from ipygpu.profiling.advisors.fixes import fix_for
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.traces.cell import Compiled

_LEAST_COUNT = 3
"""TensorFlow traces twice when a function makes variables."""
_SHOWN_SHAPES = 4


def compile_bound(capture: AnalysedCapture) -> Iterator[Finding]:
    if capture.bottleneck != "compile":
        return
    split, steps, found = capture.split, capture.analysis.steps, capture.costliest("compile")
    facts = [Evidence("compiling", evidence.amount_of(capture, "compile"))]
    facts += evidence.of_line(found[0]) if found else []
    if repeated := recompiled(capture):
        title, problem = _what_recurs(repeated)
        facts += _shapes(repeated.shapes)
    elif steps and steps.compiling > 1:
        title, problem = f"The code compiles again in {steps.compiling} of {steps.count} steps.", Problem.RECOMPILING
    elif capture.cell and split.steps:
        title, problem = "The code compiles again in later steps.", Problem.RECOMPILING
    else:
        title, problem = "The capture is mostly compiling.", Problem.WARM_UP
    if problem is not Problem.WARM_UP:
        facts.append(evidence.could_save_share(split.share("compile"), "all of the compiling"))
    yield Finding("compile-bound", "warning", title, tuple(facts), fix_for(capture, problem), capture.framework)


def recompiled(capture: AnalysedCapture) -> Compiled | None:
    """The function that compiles again and again, on the line where most of the compiling is."""
    found = capture.costliest("compile")
    if not (found and capture.cell):
        return None
    here = found[0].place.file, found[0].place.line
    functions = capture.cell.cell.details.compiled
    on_line = [
        function for function in functions if function.place and (function.place.file, function.place.line) == here
    ]
    most = max(on_line, key=lambda function: function.count, default=None)
    return most if most and most.count >= _LEAST_COUNT else None


def _what_recurs(function: Compiled) -> tuple[str, Problem]:
    title = f"`{function.function}` compiles again and again: {function.count:,} times"
    if len(function.shapes) > 1:
        return f"{title}, for arguments that differ.", Problem.NEW_SHAPES
    if any(function.shapes):
        return f"{title}, for the same shapes.", Problem.NEW_FUNCTION
    return f"{title}.", Problem.RECOMPILING


def _shapes(shapes: list[str]) -> list[Evidence]:
    """Of many arguments, only those that differ."""
    arguments = [text.split(", ") for text in shapes if text]
    if len(arguments) > 1 and len(set(map(len, arguments))) == 1:
        differing = [column for column in zip(*arguments, strict=True) if len(set(column)) > 1]
        arguments = [list(row) for row in zip(*differing, strict=True)]
    texts = [words.shortened(", ".join(row), 100) for row in arguments]
    more = ["and others"] if len(texts) > _SHOWN_SHAPES else []
    return [Evidence("arguments", text) for text in (*texts[:_SHOWN_SHAPES], *more)]
