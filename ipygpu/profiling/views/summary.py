"""The bottleneck and its place, in a sentence."""

from __future__ import annotations

from ipygpu.display.words import duration, percent
from ipygpu.profiling.advisors import communication, compiling, host, idle_gpu
from ipygpu.profiling.advisors.evidence import name_of, quoted, slow_start
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.analysis.idle import Cause

_NOTABLE_SHARE = 0.1
_NAMED_SHARE = 0.2


def summarise(capture: AnalysedCapture) -> str:
    if capture.ranks and (late := capture.ranks.stragglers):
        names = communication.named(rank.number for rank in late)
        where = "There" if len(late) == 1 else f"On rank {late[0].number}"
        return f"The other ranks wait for {names}. {where}, {_uncapitalised(_of_one_rank(capture))}"
    return _of_one_rank(capture)


def _uncapitalised(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _of_one_rank(capture: AnalysedCapture) -> str:
    cell, bottleneck = capture.cell, capture.bottleneck
    if bottleneck == "unknown":
        return _why_unknown(capture)
    if cell and cell.mean_step and cell.first_epoch_wait > cell.split.total / 4:
        return (
            f"Only {slow_start(cell)} slow, with a wait of {duration(cell.first_epoch_wait)} for input. "
            f"After that, a step takes {duration(cell.mean_step)}."
        )
    if bottleneck == "host":
        return _on_the_host(capture)
    whole, share = _whole(capture), percent(capture.split.share(bottleneck))
    if bottleneck == "input":
        return f"{share} of {whole} waits for input{_place_of_input(capture)}."
    if bottleneck == "compile":
        function, found = compiling.recompiled(capture), capture.costliest("compile")
        what = f"compiling `{function.function}` again" if function else "tracing and compiling"
        return f"{share} of {whole} goes on {what}{f', at {name_of(found[0])}' if found else ''}."
    if bottleneck == "transfer":
        return f"{share} of {whole} goes on copies to and from the GPU."
    if bottleneck == "startup":
        return f"{share} of {whole} goes on CUDA's start-up, which a process pays for once."
    if bottleneck == "communication":
        return f"{share} of {whole} waits for communication{_what_communicates(capture)}."
    exposed = capture.split.share("communication")
    also = f" Another {percent(exposed)} waits for communication." if exposed >= _NOTABLE_SHARE else ""
    return f"The GPU is the limit: it computes for {share} of {whole}.{also}"


def _what_communicates(capture: AnalysedCapture) -> str:
    found, steps = capture.communication, capture.analysis.split.steps
    if not (found and communication.are_many_and_small(capture)):
        return " between ranks"
    return f", in {found.count / max(1, steps):,.0f} small {found.sort}s"


def _whole(capture: AnalysedCapture) -> str:
    return "each step" if capture.split.steps else "the cell" if capture.cell else "the capture"


def _place_of_input(capture: AnalysedCapture) -> str:
    found = capture.costliest("input")
    if not (found and capture.cell):
        return ""
    line = found[0]
    if not line.makes_batches:
        return f", at {name_of(line)}"
    is_most = line.input > sum(other.input for other in capture.lines) / 2
    return f", {'mostly' if is_most else 'partly'} for {name_of(line)}"


def _on_the_host(capture: AnalysedCapture) -> str:
    split, whole = capture.split, _whole(capture)
    if capture.analysis.devices:
        return _why_the_gpu_waits(capture)
    slow_line, has_small_calls = host.slow_line(capture), host.blames_small_calls(capture)
    if split.cpu_computes and not (slow_line or has_small_calls):
        return f"The CPU is the limit: it computes for {percent(split.share('host'))} of {whole}."
    # To name `model.fit` would tell nothing.
    is_one_call = capture.framework and len(capture.lines) == 1 and not has_small_calls
    if (found := slow_line or (None if is_one_call else capture.costliest("judged"))) and capture.cell:
        return f"{percent(found[0].judged / capture.cell.split.total)} of {whole} is in {name_of(found[0])}."
    return f"{percent(split.share('other'))} of {whole} goes on Python and other work between operations."


def _why_the_gpu_waits(capture: AnalysedCapture) -> str:
    whole, total = _whole(capture), capture.analysis.split.total
    cause = idle_gpu.main_cause(capture) if capture.is_typical else None
    place = idle_gpu.place(capture, cause) if cause else None
    if cause in idle_gpu.BLOCKING and (call := idle_gpu.longest_call(capture, cause)):
        where = f", {'in' if place[0].file else 'under'} {quoted(place[0].name)}" if place else ""
        share = percent(capture.idle[cause].total / total)
        return f"The GPU is idle for {share} of {whole} because {quoted(call.name)} blocks the CPU{where}."
    if capture.has_idle_times and (found := capture.costliest("host")):
        return f"{percent(found[1])} of {whole} is in {name_of(found[0])}, while the GPU waits."
    if place and cause is not Cause.LAUNCHING and place[1] >= _NAMED_SHARE * total:
        return f"The GPU is idle for {percent(place[1] / total)} of {whole} while {quoted(place[0].name)} runs."
    idle = percent(1 - capture.split.share("device", "communication", "transfer"))
    return f"The GPU waits for the CPU: it is idle for {idle} of {whole}."


def _why_unknown(capture: AnalysedCapture) -> str:
    if capture.has_only_counters:
        kernels = f"{capture.trace.counted_kernels:,}"
        return f"The capture has hardware counters for {kernels} kernels, and no times, so the bottleneck is unknown."
    if capture.trace.untimed_on_device:
        return f"{percent(capture.lost_share)} of the GPU's events have no time, so the bottleneck is unknown."
    if capture.misses_gpu:
        found = capture.costliest("judged")
        place = f" {percent(found[1])} of {_whole(capture)} is in {name_of(found[0])}." if found else ""
        return f"The capture has no GPU events, so the bottleneck is unknown.{place}"
    if capture.notes and capture.notes.ended_by == "seconds":
        return "No work finished before the capture stopped. Allow longer with --seconds."
    return "The code ended too soon to be timed." if capture.cell else "The capture holds no work."
