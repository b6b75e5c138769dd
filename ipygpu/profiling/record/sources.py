"""The text of the user's code, to be kept with a capture."""

from __future__ import annotations

import ast
import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ipygpu import session
from ipygpu.profiling.traces.cell import Place, Source

_NEARBY_LINES = 4
_LONGEST_LINE = 400
_MOST_CELL_LINES = 500
_MOST_CELLS = 200


def collect(places: Iterable[Place], own_file: str | None) -> dict[str, Source]:
    wanted: dict[str, set[int]] = defaultdict(set)
    for place in places:
        wanted[place.file].add(place.first_line)
        wanted[place.file].update(range(max(place.first_line, place.line - _NEARBY_LINES), place.line + 1))
    if own_file:
        wanted[own_file].update(range(1, _MOST_CELL_LINES + 1))
    return {file: Source(_title(file, own_file), _lines(file, numbers)) for file, numbers in wanted.items()}


def _lines(file: str, numbers: set[int]) -> dict[str, str]:
    found = ((number, linecache.getline(file, number)) for number in sorted(numbers))
    return {str(number): text.rstrip()[:_LONGEST_LINE] for number, text in found if text}


def _title(file: str, own_file: str | None) -> str:
    if file == own_file:
        return "the cell"
    number = session.current().cell_of(file)
    return os.path.basename(file) if number is None else f"cell In[{number}]"


def definition(variable: str, own_file: str | None) -> str | None:
    """The notebook's latest statement that assigns this variable, if running it again would make the same thing."""
    shell = session.current().shell
    history: Sequence[str] = getattr(getattr(shell, "history_manager", None), "input_hist_parsed", ())
    for source in ("".join(linecache.getlines(own_file or "")), *reversed(history[-_MOST_CELLS:-1])):
        if variable not in source:
            continue
        with suppress(SyntaxError, ValueError):
            for statement in reversed(ast.parse(source).body):
                uses = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id == variable]
                if any(isinstance(use.ctx, ast.Store) for use in uses):
                    is_plain = isinstance(statement, ast.Assign) and len(uses) == 1
                    return ast.unparse(statement) if is_plain else None
            if "run_cell_magic" in source and f"{variable} =" in source:  # it was assigned in a magic's body
                return None
    return None
