"""Tables whose rows are kernels or operations."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from dataclasses import replace

from ipygpu.display import words
from ipygpu.display.page import Table, printable
from ipygpu.profiling.traces.names import short_names

_MOST_BYTES = 5000
"""Of one whole name, in a saved notebook."""


def with_short_names(table: Table, among: Iterable[str] = ()) -> Table:
    """Shorten the first column, to labels that also differ from those of the names `among` which it is shown."""
    names = [row[0] for row in table.rows]
    labels = short_names([*among, *names])
    return replace(
        table,
        rows=tuple((labels[name], *cells) for name, *cells in table.rows),
        whole_names=tuple("" if _says_it_all(labels[name], name) else _bounded(name) for name in names),
    )


def _says_it_all(label: str, name: str) -> bool:
    return name in (label, f"{label}:{label}")


def _bounded(name: str) -> str:
    length = _MOST_BYTES
    while len(json.dumps(html.escape(printable(words.shortened(name, length))))) > _MOST_BYTES:
        length = length * 3 // 4
    return words.shortened(name, length)
