"""Finding the last run of a cell that is profiled again, perhaps after an edit."""

from __future__ import annotations

import difflib
import re
from typing import NamedTuple

from ipygpu import session
from ipygpu.profiling.analysis.comparison import Run

_MOST_CELLS = 50
_MOST_WORDS = 2000
_ALIKE = 0.8


class ProfiledCell(NamedTuple):
    identifier: str | None
    """The front end's own, where it sends one."""
    words: list[str]
    run: Run


def swap(identifier: str | None, source: str, run: Run) -> Run | None:
    """Keep this run of a cell, and give the one that it replaces."""
    cells = session.current().profiled_cells
    new = ProfiledCell(identifier, re.findall(r"\w+", source)[:_MOST_WORDS], run)
    matches = [index for index, cell in enumerate(cells) if _is_same(cell, new)]
    last = cells.pop(matches[-1]).run if matches else None
    cells.append(new)
    del cells[:-_MOST_CELLS]
    return last


def _is_same(old: ProfiledCell, new: ProfiledCell) -> bool:
    if old.identifier and new.identifier:
        return old.identifier == new.identifier or old.words == new.words
    matcher = difflib.SequenceMatcher(None, old.words, new.words)
    return matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
