"""The report's first sentence, and its row of marks."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.page import Mark
from ipygpu.display.words import capitalised, count, listing
from ipygpu.doctor.rules import Judgement, advice
from ipygpu.doctor.rules.trials import is_proof
from ipygpu.facts import Facts, Install
from ipygpu.findings import verdict_of
from ipygpu.nvidia.catalog import is_driver, stem_of, title_of


def _hardware(facts: Facts) -> str:
    devices = facts.gpus or facts.cards
    if not devices:
        return "a GPU"
    names = [device.name or "unnamed" for device in devices]
    kinds = [name if names.count(name) == 1 else f"{names.count(name)} × {name}" for name in dict.fromkeys(names)]
    driver = [f"driver {facts.nvml.version}"] if facts.nvml and facts.nvml.version else []
    return f"your GPU{'s' * (len(devices) > 1)} ({', '.join(kinds + driver)})"


def _waiting_for(facts: Facts) -> str:
    slow = ["the driver" if topic.startswith(("NVML", "CUDA")) else topic for topic in facts.pending]
    return slow[0] if slow else ""


def headline(facts: Facts, judgement: Judgement) -> Mark:
    verdict, gpu = verdict_of(judgement.findings), _hardware(facts)
    codes = [finding.code for finding in judgement.findings]

    def those(state: str) -> list[str]:
        return [advice.named(facts.installs[name].build) for name, it in judgement.states.items() if it == state]

    ready, blocked, unknown = those("ready"), those("blocked"), those("unknown")
    if facts.pending:
        return Mark("pending", f"Waiting for {_waiting_for(facts)}. This is what is known so far.")
    if "no-gpu" in codes and verdict != "error":
        return Mark(
            verdict,
            "There is no NVIDIA GPU here" + (f", so {listing(blocked)} can't use one." if blocked else "."),
        )
    if verdict == "error":
        who = listing(blocked) or capitalised(advice.subject(facts))
        return Mark(verdict, f"{who} can't use {gpu}" + (f", though {listing(ready)} can." if ready else "."))
    if ready:
        trials = [facts.trials.get(name) for name, state in judgement.states.items() if state == "ready"]
        is_proven = all(trial and is_proof(trial) for trial in trials)
        does = "ran on" if is_proven else f"{'is' if len(ready) == 1 else 'are'} ready for"
        warnings = sum(finding.severity == "warning" for finding in judgement.findings)
        return Mark(
            verdict,
            f"{listing(ready)} {does} {gpu}" + (f", with {count(warnings, 'warning')}." if warnings else "."),
        )
    if facts.gpus and not judgement.states:
        return Mark(verdict, f"CUDA sees {gpu}, but {advice.subject(facts)} has no framework to use it.")
    who = listing(unknown or blocked) or advice.subject(facts)
    return Mark("unknown" if verdict == "ok" else verdict, f"It is not known whether {who} can use {gpu}.")


def subject_line(facts: Facts) -> str:
    target, python = facts.target, facts.interpreter.executable
    line = {
        "this": "",
        "python": f"{python}, as started from here.",
        "kernel": f"The kernel {target.kernel_name!r} ({python}), as its server would start it.",
        "pid": f"Process {target.pid} ({python}), as this process started.",
    }[target.kind]
    return " ".join([line, *(f"{capitalised(limit)}." for limit in target.assumed)]).strip()


def marks(facts: Facts) -> tuple[Mark, ...]:
    installs = {name: it for name, it in facts.installs.items() if it.build.has_cuda and facts.wanted in (None, name)}
    found = [_driver(facts)]
    for name, install in installs.items():
        parts = list(_libraries(facts, install))
        if len(installs) > 1:
            troubled = [Mark(it.status, f"{advice.title(name)}: {it.text}") for it in parts if it.status != "ok"]
            parts = troubled or [Mark("ok", f"{advice.title(name)}'s libraries")]
        found += parts
    if "your terminal" in facts.pending:
        found.append(Mark("pending", "running your shell's start-up files"))
    elif "shell" in facts.variables:
        found.append(Mark("info", f"ran your {facts.host.shell} start-up files to compare"))
    return tuple(found)


def _driver(facts: Facts) -> Mark:
    if facts.cuda is None:
        return Mark("pending" if facts.pending else "unknown", "driver")
    if not all(lookup.ok for lookup in facts.driver_lookups) or not facts.cuda.loaded:
        return Mark("error", "driver not found")
    return Mark("ok", "driver") if facts.gpus else Mark("error", "driver gives no GPU")


def _libraries(facts: Facts, install: Install) -> Iterator[Mark]:
    if install.lookups is None:
        yield Mark("pending" if facts.pending else "unknown", "CUDA libraries")
        return
    loads: dict[str, bool] = {}
    for lookup in install.lookups:
        if stem_of(lookup.soname) and not is_driver(lookup.soname):
            loads[title_of(lookup.soname)] = loads.get(title_of(lookup.soname), True) and lookup.ok
    profiler = loads.pop("CUPTI", None)
    if all(loads.values()):
        yield Mark("ok", f"{len(loads)} CUDA libraries" if loads else "bundled CUDA libraries")
    else:
        yield Mark("error", f"{sum(loads.values())} of {len(loads)} CUDA libraries")
    if profiler is not None:
        yield Mark("ok" if profiler else "warning", "profiler (CUPTI)")
    if install.tools:
        yield Mark("ok" if install.tools.complete else "error", "compiler (XLA)")
