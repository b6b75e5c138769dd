"""A page as Markdown for a bug report, without the names that identify its author."""

from __future__ import annotations

import getpass
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from ipygpu.display.page import SYMBOLS, Mark, Page, Table, evidence_rows, for_display, map_text, note_on_names
from ipygpu.display.text import listing_lines

# These identify nobody, and are words that a report uses.
_COMMON_NAMES = {
    *("root", "user", "home", "localhost", "server", "kernel", "notebook", "jupyter", "python", "conda"),
    *("gpu", "cuda", "nvidia"),
}


def render(page: Page, kept_names: Iterable[str] = ()) -> str:
    page = for_display(map_text(page, redactor(kept_names)))
    return "\n\n".join(filter(None, _blocks(page))) + "\n"


def redactor(kept_names: Iterable[str] = ()) -> Callable[[str], str]:
    """A user or a machine that has one of `kept_names` is not redacted, because the report needs that word."""
    kept = _COMMON_NAMES | {name.lower() for name in kept_names}
    home, host = os.path.expanduser("~"), platform.node()
    users = {os.path.basename(home), os.environ.get("JUPYTERHUB_USER", "")}
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.add(getpass.getuser())
    names = dict.fromkeys((host, host.partition(".")[0]), "<host>") | dict.fromkeys(users, "<user>")
    rules = [
        (rf"(?<![\w./-]){re.escape(folder)}(?![\w.-])", "~")
        for folder in (home, os.path.realpath(home))
        if len(folder) > 1
    ]
    rules.append((r"(?i)((?:/mnt/[a-z]/|[A-Z]:\\)Users[/\\])[^/\\:'\"]+", r"\1<user>"))  # these may have spaces
    rules.append((r"(?<![\w.-])(/home/|/Users/|\\Users\\)[^/\\\s:'\"]+", r"\1<user>"))
    rules += [
        (rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name])
        for name in sorted(names, key=len, reverse=True)
        if name and name.lower() not in kept
    ]

    def redact(text: str) -> str:
        for pattern, replacement in rules:
            text = re.sub(pattern, replacement, text)
        return text

    return redact


def _blocks(page: Page) -> Iterator[str]:
    yield from map(_mark, page.news)
    yield f"**{_mark(page.headline)}**"
    yield _escape(page.subject)
    yield "\n".join(f"- {_escape(share.text)}" for share in page.shares)
    yield "\n".join(f"- {_mark(step)}" for step in page.steps)
    for code in page.code:
        yield _escape(code.title)
        yield _fenced(code.lines)
    for finding in page.findings:
        yield f"**{_escape(finding.title)}** ({finding.severity}: `{finding.code}`)"
        rows = evidence_rows(finding)
        width = max((len(label) for label, _ in rows), default=0)
        yield _fenced([f"{label:<{width}}  {fact}" for label, fact in rows])
        yield f"Fix: {_escape(finding.fix.text)}" if finding.fix.text else ""
        yield _fenced(finding.fix.commands)
    if page.listing:
        yield f"**{_escape(page.listing.title)}**. {_escape(page.listing.note)}"
        yield _fenced(list(listing_lines(page.listing)))
    yield from map(_table, page.tables)
    yield note_on_names(page)
    yield " · ".join(map(_mark, page.marks))
    if page.details:
        yield "<details><summary>Details</summary>"
        yield from map(_table, page.details)
        yield "</details>"


def _escape(text: str) -> str:
    # The colon of "://" and the dot of "www." would start a link.
    return re.sub(r"[\\`*_\[\]<>|~&$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def _mark(mark: Mark) -> str:
    return f"{SYMBOLS[mark.status]} {_escape(mark.text)}"


def _fenced(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}" if lines else ""


def _table(table: Table) -> str:
    header = table.header or ("",) * len(table.rows[0])
    rows = [map(_escape, header), ["---"] * len(header), *(map(_escape, row) for row in table.rows)]
    return f"**{_escape(table.title)}**\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)
