"""A result as the user sees it: a sentence, then evidence, then details."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar

from ipygpu.findings import Evidence, Finding

Status = Literal["ok", "warning", "error", "info", "unknown", "pending"]
SYMBOLS: dict[str, str] = {
    "ok": "✓",
    "warning": "!",
    "error": "✗",
    "info": "i",
    "unknown": "?",
    "pending": "…",
}

T = TypeVar("T")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Mark:
    status: Status
    text: str


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Code:
    """Lines to be copied as they are."""

    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Share:
    """One part of a bar that adds up to 1."""

    text: str
    size: float
    colour: str


@dataclass(frozen=True)
class Page:
    headline: Mark
    subject: str = ""
    """What the page is about, where that is not the process showing it."""
    steps: tuple[Mark, ...] = ()
    code: tuple[Code, ...] = ()
    findings: tuple[Finding, ...] = ()
    tables: tuple[Table, ...] = ()
    marks: tuple[Mark, ...] = ()
    details: tuple[Table, ...] = ()
    expanded: bool = False
    """Whether the details, and the evidence for mere notes, are open from the start."""
    shares: tuple[Share, ...] = ()


def evidence_rows(finding: Finding) -> list[tuple[str, str]]:
    """(label, fact) pairs, with a repeated label left blank."""
    rows, previous = [], None
    for evidence in finding.evidence:
        rows.append(("" if evidence.label == previous else evidence.label, evidence.fact))
        previous = evidence.label
    return rows


def for_display(page: Page) -> Page:
    """Shorten the home folder outside commands, and show control characters as escapes everywhere."""
    home = os.path.expanduser("~").rstrip(os.sep)
    if home:
        at_home = re.compile(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])")
        page = map_text(page, lambda text: at_home.sub("~", text), skip=("commands", "lines"))
    return map_text(page, printable)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def map_text(value: T, change: Callable[[str], str], skip: tuple[str, ...] = ()) -> T:
    """Apply `change` to each piece of prose in a page."""
    result: Any = value
    if isinstance(value, Evidence):
        result = Evidence(change(value.label), change(value.fact))
    elif isinstance(value, str):
        result = change(value)
    elif isinstance(value, tuple):
        result = tuple(map_text(item, change, skip) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        kept = {"status", "severity", "colour", *skip}
        if isinstance(value, Finding):
            kept.add("code")
        names = [field.name for field in fields(value) if field.name not in kept]
        result = replace(value, **{name: map_text(getattr(value, name), change, skip) for name in names})
    return result  # type: ignore[no-any-return]
