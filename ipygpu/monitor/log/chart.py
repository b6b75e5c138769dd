"""A log as a chart, with a strip for each GPU and for the host's RAM. Without plotly it is a plain picture."""

from __future__ import annotations

import base64
import html
from typing import Any, NamedTuple

from ipygpu.display import charts, figures
from ipygpu.display.page import printable
from ipygpu.display.words import capitalised, shortened
from ipygpu.monitor.log import report, wording
from ipygpu.monitor.log.columns import decode_text
from ipygpu.monitor.log.series import TAIL_SECONDS, Point, Span
from ipygpu.monitor.log.summary import Cell, Summary
from ipygpu.monitor.log.wording import Wording, amount

Json = dict[str, Any]
_GPU_COLOUR, _HOST_COLOUR, _FAULT_COLOUR, _GREY = "#3b8bd9", "#d9822b", "#d9534f", "#808080"
_MARKED_CELLS = _MARKED_FAULTS = 40
_HOVER_HOLDERS = 5
_LABEL_SHARE = 0.04
"""How much of the chart's width a cell's label takes."""
_TITLE_PIXELS = 30


class Strip(NamedTuple):
    title: str
    stretches: list[list[Point]]
    top: int
    """In MiB: all of the memory, where that is known."""
    is_gpu: bool
    faults: list[Span]


def show(summary: Summary) -> None:
    words = Wording(summary)
    if strips := _strips(summary, words):
        figures.show(_figure(summary, strips, words), _pictures(summary, strips), "<GPU memory history>")


def _strips(summary: Summary, words: Wording) -> list[Strip]:
    strips = []
    for device in sorted(summary.gpus, key=wording.in_order):
        series, faults = summary.gpus[device], [fault.seconds for fault in summary.faults_of(device)]
        if peak := series.peak():
            title = ": ".join(filter(None, [capitalised(words.gpu(device)), decode_text(peak.row.gpu_name)]))
            spans = sorted(span for seconds in faults for span in seconds.spans())[-_MARKED_FAULTS:]
            strips.append(Strip(title, series.stretches(*faults), max(peak.mib, peak.row.total or 1), True, spans))
    for host, series in sorted(summary.hosts.items()):
        if peak := series.peak():
            top = max(peak.mib, peak.row.host_total or 1)
            strips.append(Strip(f"Host RAM{words.on(host)}", series.stretches(), top, False, []))
    return strips


def _figure(summary: Summary, strips: list[Strip], words: Wording) -> Json:
    height = 240 if len(strips) <= 2 else 120 if len(strips) <= 5 else 80
    heights = [height if strip.is_gpu or len(strips) == 1 else min(height, 120) for strip in strips]
    whole, peak = sum(heights), report.fullest(summary)
    layout: Json = {
        "template": figures.THEME,
        "height": whole + 110,
        "margin": {"t": 30, "b": 80, "l": 60, "r": 30},
        "showlegend": False,
        "hovermode": "x",
        "hoverlabel": {"align": "left", "bgcolor": "#333", "bordercolor": "#333", "font": {"color": "#fff"}},
        "xaxis": {
            "type": "date",
            "anchor": "free",
            "position": 0,
            "range": _range(summary.first, summary.last, words),
            "showgrid": False,
            "title": {"text": _key(summary, strips, words), "font": {"size": 12}},
        },
        "updatemenus": _zoom_buttons(summary, words, 1 + 4 / whole),
        **_cell_marks(summary, words),
    }
    data = []
    for index, strip in enumerate(strips):
        axis = f"y{index + 1}" if index else "y"
        bottom, top = sum(heights[index + 1 :]) / whole, (sum(heights[index:]) - _TITLE_PIXELS) / whole
        layout[axis.replace("y", "yaxis")] = _axis(strip) | {"domain": [bottom, top]}
        corner = {"xref": "paper", "x": 0, "xanchor": "left", "yref": "paper", "y": top, "yanchor": "bottom"}
        layout["annotations"].append({"text": figures.as_text(strip.title), "showarrow": False, "yshift": -4, **corner})
        layout["shapes"] += [_band(span, words, f"{_FAULT_COLOUR}40", bottom, top) for span in strip.faults]
        data += [trace | {"type": "scatter", "yaxis": axis} for trace in _traces(strip, peak, words)]
    return {"data": data, "layout": layout}


def _axis(strip: Strip) -> Json:
    ticks = [0, strip.top / 2048, strip.top / 1024]
    labels = ["0", "", f"{strip.top / 1024:.1f} GiB".replace(".0 ", " ")]
    return {"range": [0, 1.06 * ticks[-1]], "tickvals": ticks, "ticktext": labels, "fixedrange": True}


def _key(summary: Summary, strips: list[Strip], words: Wording) -> str:
    parts = ["filled: memory"]
    if any(strip.is_gpu for strip in strips):
        parts.append("dotted: utilisation, 0 to 100%")
    if summary.cells:
        parts.append("grey: cells")
    if any(strip.faults for strip in strips):
        parts.append("red: no readings")
    if any(series.step > 1 for series in (*summary.gpus.values(), *summary.hosts.values())):
        parts.append("thinned to peaks")
    return " · ".join([*parts, words.zone])


def _traces(strip: Strip, peak: Point | None, words: Wording) -> list[Json]:
    colour = _GPU_COLOUR if strip.is_gpu else _HOST_COLOUR
    points = [point for stretch in strip.stretches for point in (*stretch, None)][:-1]
    times = [str(words.moment(point.row.time)) if point else None for point in points]
    line = {
        "name": figures.as_text(strip.title),
        "x": times,
        "y": [point.mib / 1024 if point else None for point in points],
        "text": [_hover(point, strip, words) if point else "" for point in points],
        "hoverinfo": "text",
        "mode": "lines",
        "line": {"color": colour, "width": 1.5},
    }
    traces = [line, _area(strip, colour, words)]
    if strip.is_gpu:
        shares = (point.row.utilization if point else None for point in points)
        busy = [None if share is None else round(share * strip.top / 102_400, 3) for share in shares]
        dotted = {"color": _GREY, "width": 1, "dash": "dot"}
        traces.insert(0, {"x": times, "y": busy, "mode": "lines", "line": dotted, "hoverinfo": "skip"})
    # A line of one point would not show.
    dots = [stretch[0] for stretch in strip.stretches if len(stretch) == 1]
    if strip.is_gpu and peak in points and peak:
        dots.append(peak)
    place = {"x": [str(words.moment(dot.row.time)) for dot in dots], "y": [dot.mib / 1024 for dot in dots]}
    return [*traces, place | {"mode": "markers", "marker": {"color": colour, "size": 7}, "hoverinfo": "skip"}]


def _area(strip: Strip, colour: str, words: Wording) -> Json:
    """Its own outline, since plotly would fill across a gap in the line."""
    times: list[str] = []
    sizes: list[float] = []
    for stretch in strip.stretches:
        times += [str(words.moment(point.row.time)) for point in (stretch[0], *stretch, stretch[-1])]
        sizes += [0, *(round(point.mib / 1024, 2) for point in stretch), 0]
    return {"x": times, "y": sizes, "mode": "none", "fill": "tozeroy", "fillcolor": f"{colour}40", "hoverinfo": "skip"}


def _hover(point: Point, strip: Strip, words: Wording) -> str:
    row = point.row
    busy = f", {row.utilization}% busy" if strip.is_gpu and row.utilization is not None else ""
    lines = [f"{words.time(row.time)}  {amount(point.mib, row.total if strip.is_gpu else row.host_total)}{busy}"]
    if strip.is_gpu:
        lines += wording.holders(row, _HOVER_HOLDERS)
    if row.cell is not None:
        lines.append(f"running {wording.cell(row)}")
    return "<br>".join(figures.as_text(shortened(line, 120)) for line in lines)


def _cell_marks(summary: Summary, words: Wording) -> Json:
    """The cell at the end of each run, however short it was, and then the longest."""

    def rank(cell: Cell) -> tuple[bool, int, int, int]:
        first, last = summary.cells[cell]
        is_final = last == summary.runs[cell.run].last
        return is_final, last if is_final else last - first, first, cell.number

    shapes, labels = [], []
    taken: list[float] = []
    room = _LABEL_SHARE * (summary.last - summary.first + 1)
    for cell in sorted(summary.cells, key=rank, reverse=True)[:_MARKED_CELLS]:
        first, last = summary.cells[cell]
        edge = {"line": {"width": 0.5, "color": "rgba(128,128,128,0.6)"}}
        shapes.append(_band((first, last), words, "rgba(128,128,128,0.12)", 0, 1) | edge)
        middle = (first + last) / 2
        if all(abs(middle - other) > room for other in taken):
            taken.append(middle)
            above = {"x": str(words.moment(middle)), "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
            kernel = figures.as_text(decode_text(cell.kernel))
            labels.append({"text": f"[{cell.number}]", "hovertext": f"cell {cell.number} {kernel}", **above})
    return {"shapes": shapes, "annotations": labels}


def _band(span: Span, words: Wording, colour: str, bottom: float, top: float) -> Json:
    across = {"x0": str(words.moment(span[0] - 0.5)), "x1": str(words.moment(span[1] + 0.5))}
    look = {"fillcolor": colour, "line": {"width": 0}, "layer": "below"}
    return {"type": "rect", "yref": "paper", "y0": bottom, "y1": top, **across, **look}


def _range(first: int, last: int, words: Wording) -> list[str]:
    margin = max(1, 0.02 * (last - first))
    return [str(words.moment(first - margin)), str(words.moment(last + margin))]


def _zoom_buttons(summary: Summary, words: Wording, level: float) -> list[Json]:
    """Runs that are days apart are slivers in the whole."""
    runs = list(enumerate(summary.runs_in_order(), 1))[-report.SHOWN_RUNS :]
    spans = {"All": (summary.first, summary.last)}
    if len(runs) > 1:
        spans |= {f"Run {number}": (run.first, run.last) for number, run in runs}
    if summary.last - summary.first > 2 * TAIL_SECONDS:
        spans[f"Last {wording.length(TAIL_SECONDS)}"] = summary.last - TAIL_SECONDS, summary.last
    buttons = [
        {"label": label, "method": "relayout", "args": [{"xaxis.range": _range(*span, words)}]}
        for label, span in spans.items()
    ]
    place = {"x": 0, "xanchor": "left", "y": level, "yanchor": "bottom", "pad": {"b": 20}}
    menu = {"type": "buttons", "direction": "right", "showactive": False, "bordercolor": _GREY, **place}
    return [menu | {"buttons": buttons}] if len(buttons) > 1 else []


def _pictures(summary: Summary, strips: list[Strip]) -> str:
    span = summary.first, summary.last + 1
    return "".join(
        f'<div class="tex2jax_ignore mathjax_ignore">{html.escape(printable(strip.title))}: memory, '
        f"from 0 to {amount(strip.top, None)}</div>"
        f'<img src="{_picture(strip, span)}" alt="history" style="width:100%;max-width:60em;height:70px">'
        for strip in strips
    )


def _picture(strip: Strip, span: Span) -> str:
    """An image, since notebooks strip inline SVG."""
    runs = []
    for stretch in strip.stretches:
        times, sizes = [point.row.time for point in stretch], [point.mib for point in stretch]
        runs += charts.runs([*times, times[-1] + 1], [*sizes, sizes[-1]], span, strip.top, float("inf"))
    colour = _GPU_COLOUR if strip.is_gpu else _HOST_COLOUR
    stroke = f'stroke="{colour}" stroke-width="1.5" stroke-linecap="round" vector-effect="non-scaling-stroke"'
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 -3 100 104" preserveAspectRatio="none">'
        f'<path d="{charts.area(runs)}" fill="{colour}" opacity="0.3"/>'
        f'<path d="{charts.line(runs)}" fill="none" {stroke}/></svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
