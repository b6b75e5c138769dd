"""The history as a plotly chart, with a plain picture for front ends that have no plotly."""

from __future__ import annotations

import html
from datetime import datetime
from typing import Any

from ipygpu.display.figures import THEME, Figure
from ipygpu.monitor import view

_GAP_SECONDS = 90
_MARKED_CELLS = 40


def draw(readings: dict[str, Any]) -> Figure:
    history = readings["history"]
    simulated = " (simulated)" if readings["simulated"] else ""
    figure = Figure()
    for device in readings["devices"]:
        series = history["devices"].get(device["uuid"])
        if series:
            name = html.escape(f"GPU {device['index']}: {device['name']}")
            figure.add_scatter(**_points(history, series["memory_used"], 2**30), name=name)
            busy = _points(history, series["utilization"], 1)
            figure.add_scatter(**busy, name=f"GPU {device['index']} busy", yaxis="y2", line={"dash": "dot", "width": 1})
    host = _points(history, history["host"]["memory_used"], 2**30)
    figure.add_scatter(**host, name="host RAM", visible="legendonly" if readings["devices"] else True)

    finished = [cell for cell in readings["cells"] if cell["end"] and cell["cell"]]
    longest = sorted(finished, key=lambda cell: cell["end"] - cell["start"], reverse=True)[:_MARKED_CELLS]
    spans = [
        (f"[{cell['cell']}]", datetime.fromtimestamp(cell["start"]), datetime.fromtimestamp(cell["end"]))
        for cell in longest
    ]
    band = {
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": "rgba(128,128,128,0.15)",
        "line_width": 0.5,
        "line_color": "#aaa",
    }
    above = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    figure.update_layout(
        title=f"Memory and utilisation{simulated}",
        template=THEME,
        height=380,
        xaxis={"type": "date"},
        yaxis={"title": "GiB", "rangemode": "tozero"},
        yaxis2={
            "title": "% busy",
            "overlaying": "y",
            "side": "right",
            "range": [0, 102],
            "dtick": 25,
            "tickmode": "linear",
            "showgrid": False,
        },
        legend={"orientation": "h", "y": -0.2},
        shapes=[{"type": "rect", "x0": start, "x1": end, **band} for _, start, end in spans],
        annotations=[{"text": label, "x": start + (end - start) / 2, **above} for label, start, end in spans],
    )
    pictures = [
        (device["name"], view.chart(history, device["uuid"], device["memory_total"])) for device in readings["devices"]
    ]
    fallback = "".join(
        f"<div>{html.escape(name)}: memory (filled) and utilisation (dashed){simulated}</div>"
        f'<img src="{source}" alt="history" style="width:100%;max-width:60em;height:140px">'
        for name, source in pictures
    )
    return figure.with_fallback(fallback or "<div>There is no GPU history.</div>", "<GPU memory history>")


def _points(history: dict[str, Any], values: list[float | None], unit: int) -> dict[str, Any]:
    """A line that breaks where nothing was sampled."""
    x: list[datetime] = []
    y: list[float | None] = []
    for time, value in zip(history["times"], values, strict=True):
        moment = datetime.fromtimestamp(time)
        if x and (moment - x[-1]).total_seconds() > _GAP_SECONDS:
            x.append(moment)
            y.append(None)
        x.append(moment)
        y.append(None if value is None else value / unit)
    return {"x": x, "y": y, "mode": "lines"}
