"""The analysis in words: the bottleneck in a sentence, and what to do about it in this framework."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.display.words import duration, percent
from ipygpu.findings import Finding, Fix
from ipygpu.profiling.analysis import Analysis
from ipygpu.profiling.case import Case
from ipygpu.profiling.fixes import FIXES
from ipygpu.profiling.trace import Kind

_WORKING = 0.1
_UNSEEN = 0.8
_NOTABLE_NS = 200_000_000
_SHORT_KERNEL_NS = 30_000


def short(name: str) -> str:
    """Kernels' names run to thousands of characters, mostly of template arguments."""
    name = re.sub(r"^void |\(anonymous namespace\)::", "", name[:400])
    name = re.sub(r"^(\w+):\1$", r"\1", name)  # TensorFlow's "name:type", where they are the same
    return name if len(name) <= 72 else name[:71] + "…"


def summary(case: Case) -> str:
    analysis, bottleneck = case.analysis, case.bottleneck
    whole = "each step" if analysis.steps else "the capture"
    if case.misses_gpu and bottleneck == "unknown":
        return "The capture has no GPU events, so the bottleneck is unknown."
    if bottleneck == "unknown":
        is_cut = case.notes and case.notes.ended_by == "seconds"
        return (
            "No work finished before the capture stopped. Allow longer with --seconds."
            if is_cut
            else "The capture holds no work."
        )
    share = percent(analysis.share(bottleneck))
    if bottleneck != "host":
        return {
            "input": f"{share} of {whole} waits for input.",
            "transfer": f"{share} of {whole} goes on copies to and from the GPU.",
            "compile": f"{share} of {whole} goes on tracing and compiling.",
            "device": f"The GPU is the limit: it computes for {share} of {whole}.",
        }[bottleneck]
    if analysis.devices:
        return (
            f"The GPU waits for the CPU: it is idle for {percent(1 - analysis.share('device', 'transfer'))} of {whole}."
        )
    if _computes(analysis):
        return f"The CPU is the limit: it computes for {share} of {whole}."
    return f"{percent(analysis.share('other'))} of {whole} goes on Python and other work between operations."


def _computes(analysis: Analysis) -> bool:
    return analysis.share("host") >= analysis.share("other")


def findings(case: Case) -> tuple[Finding, ...]:
    return (*_absent_gpu(case), *_bottleneck(case), *_limits(case))


def _bottleneck(case: Case) -> Iterator[Finding]:
    if case.bottleneck == "unknown":
        return
    topic, title, evidence = _explanation(case)
    fixes = FIXES[topic]
    if cpu := cpu_use(case):
        evidence.append(f"CPU: {cpu}")
    yield Finding(
        f"{case.bottleneck}-bound",
        "info" if case.bottleneck == "device" else "warning",  # a busy GPU is the aim
        title,
        tuple(evidence),
        fixes.get(case.framework, fixes[None]),
        case.framework,
    )


def _explanation(case: Case) -> tuple[str, str, list[str]]:
    analysis, steps = case.analysis, case.analysis.steps

    def longest(label: str, *kinds: Kind) -> list[str]:
        return [f"{label}: {short(op.name)}, {duration(op.time)}" for op in analysis.top_ops if op.kind in kinds][:1]

    if case.bottleneck == "input":
        waited = duration(analysis.parts["input"] / (steps.count if steps else 1))
        evidence = [f"waiting: {waited}{' a step' * bool(steps)}", *longest("slowest stage", Kind.PIPELINE)]
        if any("_SingleProcess" in op.name for op in analysis.top_ops):
            evidence.append("loader: num_workers is 0, so the training thread loads each batch itself")
        return "input", "The input pipeline can't keep up.", evidence
    if case.bottleneck == "transfer":
        return "transfer", "Copies hold up the GPU.", longest("longest", Kind.TRANSFER)
    if case.bottleneck == "compile":
        evidence = [f"compiling: {duration(analysis.compile_time)} in all"]
        if steps and steps.compiling > 1:
            return "recompile", f"It compiles again in {steps.compiling} of {steps.count} steps.", evidence
        return "compile", "The capture is mostly warm-up.", evidence
    if case.bottleneck == "device":
        return "device", "The GPU is kept busy.", longest("top kernel", Kind.KERNEL)
    if not analysis.devices and _computes(analysis):
        return "cpu", "The arithmetic runs on the CPU.", longest("top operation", Kind.OP)
    kernels, busy = sum(it.kernel_count for it in analysis.devices), sum(it.busy for it in analysis.devices)
    evidence = [f"kernels: {kernels:,}, of {duration(busy / kernels)} on average"] if kernels else []
    evidence.append(f"between operations: {percent(analysis.share('other'))} of the time")
    if analysis.share("other") >= _UNSEEN:
        return "python", "The time goes on code that the profiler does not see.", evidence
    is_small = kernels and busy / kernels < _SHORT_KERNEL_NS
    title = (
        "The kernels are so small that launching them takes longer than running them."
        if is_small
        else "Python is slower than the work that it asks for."
    )
    return "launches", title, [*evidence, *longest("top on the CPU", Kind.OP, Kind.LAUNCH)]


def cpu_use(case: Case) -> str | None:
    """The answer to "why is my CPU at 30%?"."""
    notes, threads = case.notes, case.threads
    working = sum(share >= _WORKING for share in threads)
    who = (
        f"{words.count(working, 'thread')} worked, the busiest for {percent(threads[0])} of the time"
        if working
        else "no thread worked for even a tenth of the time"
    )
    if notes is None or notes.cores is None or notes.cores_used is None:
        return f"by the trace, {who}" if threads else None
    used, cores = min(notes.cores_used, notes.cores), max(notes.cores, 0.01)
    if used > 0.85 * cores:
        why = "The cores are full, so more threads won't help."
    elif working and threads[0] > 0.8:
        why = "A thread can fill only one core, and the other cores wait for it."
    elif case.bottleneck == "device":
        why = "They wait for the GPU, as they should."
    elif case.bottleneck == "input" and used < 0.7:
        why = "So the input waits for something else, such as a disk or the network."
    else:
        why = "The threads take turns, or other programs have the cores."
    return f"{used:.1f} of {cores:.3g} cores in use ({percent(used / cores)}); {who}. {why}"


def _absent_gpu(case: Case) -> Iterator[Finding]:
    if case.analysis.devices:
        return
    said = tuple(f"profiler: {line[:300]}" for line in case.trace.complaints[:3])
    cause = case.cause
    why = (f"cause: {cause.title}", *cause.evidence) if cause else ()
    if case.misses_gpu:
        fix = cause.fix if cause else Fix("If the code ran on the GPU, CUPTI failed. %gpucheck --run says why.")
        title = "A GPU was in use, but the capture has no GPU events."
        yield Finding("no-gpu-events", "error", title, (*why, *said), fix, case.framework)
    elif (case.notes and case.notes.used_gpu) or (case.framework == "torch" and case.trace.gpus):
        fix = Fix("Put the model and its batches on the GPU: in PyTorch, with .to('cuda').")
        title = "There is a GPU, but nothing in this capture ran on it."
        yield Finding("cpu-only", "warning", title, ("GPU events: none",), fix, case.framework)
    else:
        has_none = cause is not None and cause.code == "no-gpu"
        title = f"This is a profile of the CPU: {'there is no GPU here' if has_none else 'no GPU did any work'}."
        fix = cause.fix if cause else Fix("If you expected one to, %gpucheck says whether this kernel can use it.")
        yield Finding("cpu-only", "info", title, (*why, *said) or ("GPU events: none",), fix, case.framework)


def _limits(case: Case) -> Iterator[Finding]:
    if case.analysis.devices and case.trace.complaints:
        said = tuple(f"profiler: {line[:300]}" for line in case.trace.complaints[:3])
        fix = Fix("Treat the figures as lower bounds. A shorter capture drops fewer events.")
        yield Finding("capture-incomplete", "warning", "The capture may lack some events.", said, fix, case.framework)
    if case.analysis.outside > max(case.analysis.window.total, _NOTABLE_NS):
        outside, waiting = case.analysis.outside, case.analysis.outside_input
        spent = f"outside: {duration(outside)}, of which {percent(waiting / outside)} waits for input"
        fix = Fix("That is validation, a callback, or the code after the loop. Profile it in a cell of its own.")
        title = "More time passes between and after the steps than in them."
        yield Finding(
            "outside-steps",
            "warning",
            title,
            (f"in the steps: {duration(case.analysis.window.total)}", spent),
            fix,
            case.framework,
        )
    if case.analysis.steps is None:
        is_unbounded = case.framework == "torch" and case.notes and not case.notes.is_bounded
        title = "No steps were marked, so the capture is unbounded." if is_unbounded else "No steps were marked."
        evidence = ("effect: the figures are for the whole capture, warm-up included",)
        fix = Fix(
            "For a loop of your own, write one of these:",
            ("for batch in ipygpu.steps(batches): ...", "ipygpu.step()  # once in the loop's body"),
        )
        yield Finding("no-steps", "info", title, evidence, fix, case.framework)
