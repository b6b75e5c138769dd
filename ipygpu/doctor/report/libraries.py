"""The lesser libraries in a report: a line for each, and the headline where they are its subject."""

from __future__ import annotations

from ipygpu import frameworks
from ipygpu.display.page import SYMBOLS, Table
from ipygpu.display.words import listing
from ipygpu.doctor.rules import Judgement
from ipygpu.facts import Facts
from ipygpu.frameworks.base.builds import build_title

_STATES = {"ready": "ok", "blocked": "error", "unknown": "unknown"}


def table(facts: Facts, judgement: Judgement) -> Table | None:
    rows = tuple(_row(name, facts, judgement) for name in judgement.libraries)
    return Table("GPU libraries", (), rows) if rows else None


def _row(name: str, facts: Facts, judgement: Judgement) -> tuple[str, ...]:
    library, state = facts.libraries[name], judgement.libraries[name]
    is_minor = state == "blocked" and library.build.is_optional and name not in facts.asked
    status = f"{SYMBOLS['info' if is_minor else _STATES[state]]} {'no GPU' if state == 'blocked' else state}"
    return build_title(library.build), status, _reason(name, facts, judgement)


def _reason(name: str, facts: Facts, judgement: Judgement) -> str:
    library, state = facts.libraries[name], judgement.libraries[name]
    host = library.build.runs_on
    own = [finding.code for finding in judgement.findings if finding.library == name]
    if own and (state == "blocked" or not library.doubt):
        return f"see {own[0]}, above"
    if host and host not in facts.installs:
        return f"it runs on {frameworks.title(host)}, which is not installed"
    if library.doubt and state == "unknown":
        return library.doubt
    if library.left_out and state == "ready":
        return f"apart from {listing(library.left_out[:3])}, which can't load"
    if host:
        ending = {"ready": "", "blocked": ", which can't use the GPU", "unknown": ", whose state is unknown"}[state]
        return f"it runs on {frameworks.title(host)}{ending}"
    if state == "blocked":
        return "it has no CUDA" if library.build.has_cuda is False else "CUDA gives it no GPU"
    return f"built for CUDA {library.build.cuda[0]}" if library.build.cuda else ""


def subjects(facts: Facts, judgement: Judgement) -> list[str]:
    """The libraries that the headline speaks of: those asked about or, with no framework, those meant for a GPU."""
    if facts.asked:
        return [name for name in facts.asked if name in judgement.libraries]
    if judgement.states or facts.wanted:
        return []
    return [name for name in judgement.libraries if not facts.libraries[name].build.is_optional]
