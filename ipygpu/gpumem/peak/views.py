"""A peak as the parts of a page."""

from __future__ import annotations

import linecache
import ntpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ipygpu import frameworks, session
from ipygpu.display.page import Mark, Page, Share, Table
from ipygpu.display.words import listing, percent, shortened, size
from ipygpu.findings import Evidence
from ipygpu.gpumem.peak import chart
from ipygpu.gpumem.peak.model import Layer, Line, Peak, Role

_ROWS = 6
_EVIDENCE_ITEMS = 3
_LEAST_SHARE = 0.01
_CODE_LENGTH = 50
_ANY_NUMBER = re.compile(r"\[\d+\]")
_BLOCK_NUMBER = re.compile(r"\[\d+\](?=.)")
"""That of something with layers inside it. The layers of a plain Sequential are not alike."""
_TITLES: dict[Role, str] = {"other": "other tensors", "unknown": "not identified"}


def sentence(peak: Peak) -> str:
    lead = f"At the peak, {peak.device} held {'' if peak.is_exact else 'at least '}{size(peak.bytes)}"
    largest = peak.largest_roles()[:1]
    if not largest or largest[0][0] in _TITLES:
        return f"{lead}."
    role, held = largest[0]
    return f"{lead}, and {size(held)} of that was {role}."


def shares(peak: Peak) -> tuple[Share, ...]:
    return tuple(
        Share(f"{_TITLES.get(role, role)} {size(held)}", held / peak.bytes, chart.COLOURS[role])
        for role, held in _shown_roles(peak)
    )


def evidence(peak: Peak) -> tuple[Evidence, ...]:
    parts = [f"{_TITLES.get(role, role)} {size(held)}" for role, held in _shown_roles(peak)]
    lines = _largest_lines(peak)[:_EVIDENCE_ITEMS]
    layers = _largest_layers(peak)[:_EVIDENCE_ITEMS]
    return (
        *([Evidence("at the peak", listing(parts))] if parts else []),
        *(Evidence("lines", f"{size(line.bytes)} from {_place(line)}") for line in lines),
        *(Evidence("layers", f"{size(layer.bytes)} in {layer.name}") for layer in layers),
    )


def with_peak(page: Page, peak: Peak, own_file: str | None = None) -> Page:
    """`own_file` names the code of the cell that was measured. Without it, the lines may be another machine's."""
    marks = []
    if peak.rounding:
        marks.append(
            Mark(
                "info",
                f"The peak is in requested bytes. {frameworks.title(peak.framework or '')} rounds each request up, "
                f"and so counts {size(peak.rounding)} more.",
            )
        )
    return replace(
        page,
        shares=shares(peak),
        picture=chart.draw(peak),
        tables=(*_tables(peak, own_file), *page.tables),
        marks=(*page.marks, *marks),
    )


def _shown_roles(peak: Peak) -> list[tuple[Role, int]]:
    """A loss of 4 bytes is noise."""
    shown = [(role, held) for role, held in peak.largest_roles() if held >= peak.bytes / 1000]
    return shown if any(role != "unknown" for role, _ in shown) else []


def _matters(held: int, peak: Peak) -> bool:
    return held > 0 and held >= _LEAST_SHARE * peak.bytes


def _largest_lines(peak: Peak) -> list[Line]:
    return [line for line in peak.lines if _matters(line.bytes, peak)]


def _largest_layers(peak: Peak) -> list[Layer]:
    """The same layer of each repeated block makes one row, as in `model.h[*].attn (12 layers)`."""
    alike: defaultdict[str, list[Layer]] = defaultdict(list)
    blocks = {layer.name[: match.end()] for layer in peak.layers if (match := _BLOCK_NUMBER.search(layer.name))}
    for layer in peak.layers:
        number = _ANY_NUMBER if layer.name in blocks else _BLOCK_NUMBER
        alike[number.sub("[*]", layer.name, count=1)].append(layer)
    merged = [
        Layer(f"{name} ({len(layers)} layers)", sum(layer.bytes for layer in layers)) if layers[1:] else layers[0]
        for name, layers in alike.items()
    ]
    return sorted((layer for layer in merged if _matters(layer.bytes, peak)), key=lambda layer: -layer.bytes)


def _tables(peak: Peak, own_file: str | None) -> Iterator[Table]:
    def figures(held: int) -> tuple[str, str]:
        return size(held), percent(held / peak.bytes)

    if lines := _largest_lines(peak)[:_ROWS]:
        rows = tuple((_place(line, own_file), *figures(line.bytes), _code(line) if own_file else "") for line in lines)
        yield Table("The lines that allocated the peak", ("line", "size", "share", "code" if own_file else ""), rows)
    if layers := _largest_layers(peak)[:_ROWS]:
        by_layer = tuple((layer.name, *figures(layer.bytes)) for layer in layers)
        yield Table("The layers that allocated the peak", ("layer", "size", "share"), by_layer)


def _place(line: Line, own_file: str | None = None) -> str:
    if line.file is None or line.line is None:
        return "the backward pass (no Python frame)"
    if line.file == own_file:
        place = f"this cell, line {line.line}"
    elif (cell := session.current().cell_of(line.file)) is not None:
        place = f"cell In[{cell}], line {line.line}"
    else:
        place = f"{ntpath.basename(line.file)}:{line.line}"  # it splits at either kind of slash
    return place if line.function == "<module>" else f"{place}, in {line.function}"


def _code(line: Line) -> str:
    return shortened(linecache.getline(line.file or "", line.line or 0).strip(), _CODE_LENGTH)
