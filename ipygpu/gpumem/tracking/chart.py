"""The ledger as a plotly chart, with a plain picture for front ends that have no plotly."""

from __future__ import annotations

import html
from collections.abc import Sequence
from urllib.parse import quote

from ipygpu.display import charts
from ipygpu.display.figures import THEME, Figure
from ipygpu.display.words import capitalised, size
from ipygpu.frameworks.base.memory import GIB, MIB
from ipygpu.gpumem.tracking.entries import Entry
from ipygpu.gpumem.tracking.meters import Meter, Usage
from ipygpu.gpumem.tracking.wording import meter_title

_TICKS = 25


def draw(cells: Sequence[Entry], meters: Sequence[Meter]) -> Figure:
    series = {meter: [entry.on(meter) for entry in cells] for meter in meters}
    top = max((usage.peak for usages in series.values() for usage in usages if usage), default=0)
    unit, scale = ("GiB", GIB) if top >= GIB else ("MiB", MIB)
    positions = list(range(len(cells)))
    # plotly reads tags in its labels, and does not decode &quot;.
    codes = [html.escape(f"{entry.label} {entry.code}", quote=False) for entry in cells]
    colours = THEME["layout"]["colorway"]
    figure = Figure()
    for index, (meter, usages) in enumerate(series.items()):
        colour = colours[index % len(colours)]
        shared = {"x": positions, "hovertext": codes, "hovertemplate": f"%{{hovertext}}<br>%{{y:.2f}} {unit}"}
        figure.add_scatter(
            y=[usage.after / scale if usage else None for usage in usages],
            name=f"{meter_title(meter)}, after the cell",
            mode="lines+markers",
            line={"color": colour},
            **shared,
        )
        symbols = ["triangle-up-open" if usage and usage.peak_is_sampled else "triangle-up" for usage in usages]
        figure.add_scatter(
            y=[usage.peak / scale if usage else None for usage in usages],
            name="peak (hollow where sampled)",
            mode="markers",
            marker={"color": colour, "symbol": symbols, "size": 11},
            **shared,
        )
    ticks = positions[:: len(cells) // _TICKS + 1]
    figure.update_layout(
        template=THEME,
        height=320,
        margin={"t": 30, "b": 40},
        xaxis={"tickvals": ticks, "ticktext": [cells[tick].label for tick in ticks], "zeroline": False},
        yaxis={"title": unit, "rangemode": "tozero"},
        legend={"orientation": "h", "y": -0.15},
    )
    pictures = "".join(_picture(meter, usages, top) for meter, usages in series.items())
    return figure.with_fallback(pictures or "<div>No cell has been tracked.</div>", "<memory by cell>")


def _picture(meter: Meter, usages: Sequence[Usage | None], top: int) -> str:
    def steps(values: Sequence[int | None]) -> list[charts.Run]:
        edges = [position + side for position in range(len(values)) for side in (0, 1)]
        return charts.runs(edges, [value for value in values for _ in (0, 1)], (0, len(values)), top * 1.02 or 1, 1)

    after = steps([usage.after if usage else None for usage in usages])
    peaks = steps([usage.peak if usage else None for usage in usages])
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<path d="{charts.area(after)}" fill="#3b8bd9" opacity="0.5"/>'
        f'<path d="{charts.line(peaks)}" fill="none" stroke="#888" stroke-dasharray="4 3" '
        'vector-effect="non-scaling-stroke"/></svg>'
    )
    return (
        f"<div>{html.escape(capitalised(meter_title(meter)))}, from 0 to {size(top)}: "
        "after each cell (filled) and its peak (dashed)</div>"
        f'<img src="data:image/svg+xml,{quote(svg)}" alt="memory by cell" '
        'style="width:100%;max-width:60em;height:140px">'
    )
