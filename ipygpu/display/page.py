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
_LINE_OF_A_BLOCK = re.compile(r"(.+?)(?:\n(?=    |else:)|\Z)", re.DOTALL)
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
    whole_names: tuple[str, ...] = ()
    """For each row, what its first cell is short for, or nothing. Only HTML has room for them."""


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
class Picture:
    """Only HTML shows it, so it must add nothing that a reader needs."""

    description: str
    svg: str


@dataclass(frozen=True)
class Row:
    """A line of source code, with its figures and a bar of that `size`, from 0 to 1."""

    number: int
    source: str
    figures: tuple[str, ...]
    size: float = 0
    colour: str = ""
    note: str = ""


@dataclass(frozen=True)
class Block:
    title: str
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Listing:
    title: str
    note: str
    header: tuple[str, ...]
    """For each row's figures."""
    blocks: tuple[Block, ...]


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
    news: tuple[Mark, ...] = ()
    """What has changed since the last such page. It goes above the headline."""
    listing: Listing | None = None
    picture: Picture | None = None


def evidence_rows(finding: Finding) -> list[tuple[str, str]]:
    """(label, fact) pairs, with a repeated label left blank."""
    rows, previous = [], None
    for evidence in finding.evidence:
        rows.append(("" if evidence.label == previous else evidence.label, evidence.fact))
        previous = evidence.label
    return rows


def note_on_names(page: Page) -> str:
    """For the formats that leave whole names out."""
    is_shortened = any(any(table.whole_names) for table in page.tables)
    return "Names are shortened. --json has them whole." if is_shortened else ""


def for_display(page: Page) -> Page:
    """Shorten the home folder outside commands, and show control characters as escapes everywhere."""
    home = os.path.expanduser("~").rstrip(os.sep)
    if home:
        at_home = re.compile(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])")
        page = map_text(page, lambda text: at_home.sub("~", text), skip=("commands", "lines", "source"))
    return map_text(replace(page, findings=tuple(map(_with_one_line_commands, page.findings))), printable)


def _with_one_line_commands(finding: Finding) -> Finding:
    """A block of Python has indented lines. Any other line break came from a name, and is shown as an escape."""
    lines = tuple(line for command in finding.fix.commands for line in _LINE_OF_A_BLOCK.findall(command))
    return replace(finding, fix=replace(finding.fix, commands=lines))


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
        kept = {"status", "severity", "colour", "svg", *skip}
        if isinstance(value, Finding):
            kept.add("code")
        names = [field.name for field in fields(value) if field.name not in kept]
        result = replace(value, **{name: map_text(getattr(value, name), change, skip) for name in names})
    return result  # type: ignore[no-any-return]
