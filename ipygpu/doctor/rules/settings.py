"""Variables that are misspelt, set too late, or turn the GPU off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu.display.words import count, listing
from ipygpu.doctor.rules import advice
from ipygpu.facts import Facts
from ipygpu.findings import Finding, Fix
from ipygpu.nvidia.catalog import READ_ONCE, stem_of


def _shown(value: str | None) -> str:
    return "not set" if value is None else repr(value)


def too_late(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        progress = install.progress
        late = {it: read for it, read in progress.settings_read.items() if facts.now.get(it) != read}
        # Within one cell the order can't be seen, but a different number of devices gives it away.
        visible = "CUDA_VISIBLE_DEVICES"
        is_miscounted = facts.cuda is not None and progress.gpus not in (None, len(facts.gpus))
        is_usable = all(lookup.ok for lookup in install.lookups or () if lookup.role == "required")
        if is_miscounted and is_usable and facts.now.get(visible) != facts.started.get(visible):
            late.setdefault(visible, facts.started.get(visible))
        if late and install.build.has_cuda:
            who = advice.title(name)
            saw_none = visible in late and progress.gpus == 0
            if progress.reached("listed"):
                when = f"after {who} had started CUDA, so the change has no effect"
            else:
                when = f"after {who}'s import, which is too late if `torch.cuda` had been used by then"
            evidence = [
                f"{it}: {_shown(facts.now.get(it))} now, and {_shown(read)} when it was read"
                for it, read in late.items()
            ]
            if progress.gpus is not None:
                evidence.append(f"in use: {count(progress.gpus, 'GPU')}")
            yield Finding(
                "setting-too-late",
                "error" if saw_none and facts.gpus else "warning",
                f"{listing(late)} changed {when}.",
                tuple(evidence),
                Fix(
                    f"Restart the kernel, and put this above the import of {who}:",
                    tuple(advice.set_variable(facts, it, facts.now.get(it)) for it in late if it in READ_ONCE),
                ),
                name,
            )


def disabled(facts: Facts) -> Iterator[Finding]:
    for name, install in facts.installs.items():
        values = {it: facts.now.get(it) for it in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") if name == "jax"}
        variable = next((it for it, value in values.items() if value and not value.startswith(("cuda", "gpu"))), None)
        if variable:
            cause, evidence = variable, f"value: {values[variable]!r}"
            fix = Fix("Remove it before JAX is imported:", (advice.set_variable(facts, variable, None),))
        else:
            cause, evidence = "Your code", f"call: {install.progress.disabled_by}"
            fix = Fix(f"If you did not mean it, remove that call{advice.then_restart(facts)}.")
        if install.build.has_cuda and (variable or install.progress.disabled_by):
            title = f"{cause} tells {advice.title(name)} not to use the GPU."
            yield Finding("gpu-disabled", "error", title, (evidence,), fix, name)


def slips(facts: Facts) -> Iterator[Finding]:
    """Where one costs a library, the library rule has already said so."""
    for name, meant in facts.misspelt.items():
        matters = meant != "LD_LIBRARY_PATH" and meant not in facts.now
        yield Finding(
            "variable-misspelt",
            "warning" if matters else "info",
            f"{name} is set, which looks like a slip for {meant}.",
            (f"effect: {'nothing reads it' if matters else 'nothing is lost by it at present'}",),
            Fix("Correct the name where it is set."),
        )
    if facts.bad_entries:
        yield Finding(
            "path-entry-invalid",
            "info",
            "An entry of LD_LIBRARY_PATH can't work as typed.",
            tuple(f"entry: {entry!r}, probably for {meant}" for entry, meant in facts.bad_entries.items()),
            Fix("Write each entry as a plain folder: the loader expands no ~ or $NAME, and strips no quotes."),
        )


def stale_listing(facts: Facts, findings: Sequence[Finding]) -> list[Finding]:
    """A framework that failed earlier stays failed, even when nothing is wrong any more."""
    stale = []
    for name, install in facts.installs.items():
        is_blocked = any(it.severity == "error" and it.framework in (None, name) for it in findings)
        lookups = install.lookups or ()
        missed = [
            it.soname
            for it in lookups
            if it.read_at == "imported" and it.ok and not it.mapped and stem_of(it.soname) == "cudart"
        ]
        # Without a list of what is loaded, every library would look missed.
        missed = (
            missed
            if install.progress.reached("imported") and facts.host.system == "Linux" and not facts.target.assumed
            else []
        )
        if facts.gpus and install.lookups and not is_blocked and (install.progress.gpus == 0 or missed):
            who = advice.title(name)
            why = f"it was imported without {listing(missed)}" if missed else "it listed no GPU, and keeps that answer"
            title = f"{who} started before the GPU was usable, and does not look again."
            stale.append(Finding("restart-needed", "error", title, (f"why: {why}",), Fix("Restart the kernel."), name))
    return stale
