"""A page as text, with colour where there is a terminal."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterator

from ipygpu.display.page import SYMBOLS, Listing, Mark, Page, Table, evidence_rows, for_display, note_on_names
from ipygpu.findings import Finding

_WIDTH = 110
_STYLES = {"ok": "green", "warning": "yellow", "error": "red", "info": "blue"}

Line = list[tuple[str, str]]
"""Pieces of (text, rich style)."""


def render(page: Page) -> str:
    return "\n".join("".join(text for text, _ in line).rstrip() for line in _lines(page, _WIDTH))


def show(page: Page) -> None:
    """Print to standard output."""
    if not sys.stdout.isatty():
        print(render(page))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for line in _lines(page, max(60, min(shutil.get_terminal_size().columns, _WIDTH))):
        console.print(Text.assemble(*line))


def _lines(page: Page, width: int) -> Iterator[Line]:
    page = for_display(page)
    for mark in page.news:
        yield from _marked(mark, "", width)
    if page.news:
        yield []
    yield from _marked(page.headline, "", width, "bold")
    if page.subject:
        yield from _wrapped(page.subject, "  ", width, "dim")
    blocks = [
        [[(f"  {'█' * round(20 * share.size):<20} ", share.colour), (share.text, "")] for share in page.shares],
        [line for step in page.steps for line in _marked(step, "  ", width)],
        *(
            [*_wrapped(code.title, "  ", width), *([(f"    {line}", "cyan")] for line in code.lines)]
            for code in page.code
        ),
        *(list(_finding(finding, width)) for finding in page.findings),
        list(_listing(page.listing, width)) if page.listing else [],
        *(list(_table(table, width)) for table in page.tables),
        _wrapped(note, "  ", width, "dim") if (note := note_on_names(page)) else [],
        list(_marks(page.marks, width)),
        *(list(_table(table, width)) for table in page.details if page.expanded),
    ]
    for block in filter(None, blocks):
        yield []
        yield from block


def _wrapped(text: str, indent: str, width: int, style: str = "") -> list[Line]:
    lines = textwrap.wrap(text, width - len(indent), break_long_words=False, break_on_hyphens=False)
    return [[(indent, ""), (line, style)] for line in lines or [""]]


def _symbol(status: str) -> tuple[str, str]:
    return f"{SYMBOLS[status]} ", f"bold {_STYLES.get(status, '')}"


def _marked(mark: Mark, indent: str, width: int, style: str = "") -> list[Line]:
    first, *rest = _wrapped(mark.text, indent + "  ", width, style)
    return [[(indent, ""), _symbol(mark.status), first[1]], *rest]


def _finding(finding: Finding, width: int) -> Iterator[Line]:
    yield from _marked(Mark(finding.severity, f"{finding.title} [{finding.code}]"), "  ", width, "bold")
    rows = evidence_rows(finding)
    label_width = max((len(label) for label, _ in rows), default=0) + 2
    for label, fact in rows:
        first, *rest = _wrapped(fact, " " * (6 + label_width), width)
        yield [(f"      {label:<{label_width}}", "dim"), first[1]]
        yield from rest
    if finding.fix.text:
        yield from _wrapped(f"Fix: {finding.fix.text}", "    ", width)
    for command in finding.fix.commands:
        yield [(f"      {command}", "cyan")]


def _listing(listing: Listing, width: int) -> Iterator[Line]:
    yield [(f"  {listing.title}", "bold")]
    yield from _wrapped(listing.note, "  ", width, "dim")
    for line in listing_lines(listing):
        yield [(f"    {line}", "")]


def listing_lines(listing: Listing) -> Iterator[str]:
    every = [listing.header, *(row.figures for block in listing.blocks for row in block.rows)]
    widths = [max(map(len, column)) for column in zip(*every, strict=True)]

    def aligned(figures: tuple[str, ...]) -> str:
        return "  ".join(figure.rjust(size) for figure, size in zip(figures, widths, strict=True))

    for block in listing.blocks:
        yield f"{aligned(listing.header)}  {block.title}"
        for row in block.rows:
            note = f"  <- {row.note}" if row.note else ""
            yield f"{aligned(row.figures)}  {row.number:>4}  {row.source}{note}".rstrip()


def _table(table: Table, width: int) -> Iterator[Line]:
    yield [(f"  {table.title}", "bold")]
    rows = [table.header, *table.rows] if table.header else list(table.rows)
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    if table.header and len(widths) > 2 and sum(widths) > width:
        # Paths must stay whole, so a table that is too wide lists each row downwards.
        indent = max(map(len, table.header[1:])) + 2
        for name, *cells in table.rows:
            yield [(f"    {name}", "")]
            for heading, cell in zip(table.header[1:], cells, strict=True):
                if cell and heading:
                    yield [(f"      {heading:<{indent}}", "dim"), (cell, "")]
        return
    for row in rows:
        text = "".join(f"{cell:<{size}}" for cell, size in zip(row, widths, strict=True))
        yield [(f"    {text.rstrip()}", "dim" if row is table.header else "")]


def _marks(marks: tuple[Mark, ...], width: int) -> Iterator[Line]:
    line: Line = []
    for mark in marks:
        if line and sum(len(text) for text, _ in line) + len(mark.text) + 4 > width:
            yield line
            line = []
        line += [("  ", ""), _symbol(mark.status), (f"{mark.text} ", "")]
    if line:
        yield line
