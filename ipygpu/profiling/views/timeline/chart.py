"""The timeline as plotly's JSON. Nothing stands beside the bars, so that it fits a window of any width."""

from __future__ import annotations

from typing import Any

from ipygpu.display.figures import THEME, as_text
from ipygpu.profiling.views.timeline.bars import (
    HIGHLIGHT,
    HIGHLIGHT_BAND,
    HIGHLIGHT_TEXT,
    STEPS,
    Bar,
    Drawing,
    Legend,
    LongestKernel,
    wrapped,
)

_ROW_PIXELS = 34
# In rows, downwards from the middle of the first one's bars.
_HALF_BAR = 0.22
_TOP = -0.8
_CAPTION_TOP = _TOP - 1.5


def draw(drawing: Drawing) -> dict[str, Any]:
    top, bottom = _CAPTION_TOP if drawing.longest else _TOP, len(drawing.rows) - 0.6
    labels = [_label(as_text(name), row - _HALF_BAR) for row, name in enumerate(drawing.rows)]
    legend_height = 14 + 20 * ((len(drawing.series) + 1) // 2)  # in two columns, as in a narrow window
    layout = {
        "template": THEME,
        "barmode": "overlay",
        "height": 50 + legend_height + round(_ROW_PIXELS * (bottom - top)),
        "margin": {"t": 50, "b": legend_height, "l": 18, "r": 18},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yanchor": "top"},
        "showlegend": True,
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "font": {"size": 11}},
        "xaxis": {"ticksuffix": " ms", "range": [0, drawing.length], "side": "top", "zeroline": False},
        "yaxis": {"range": [bottom, top], "fixedrange": True, "visible": False},
        "annotations": labels + (_notes(drawing.longest) if drawing.longest else []),
        "shapes": _highlight(drawing.longest) if drawing.longest else [],
    }
    return {"data": [_series(legend, bars) for legend, bars in drawing.series.items()], "layout": layout}


def _series(legend: Legend, bars: list[Bar]) -> dict[str, Any]:
    outline = {"width": 1, "color": "rgba(255,255,255,0.7)"} if legend == STEPS else {"width": 0}
    return {
        "type": "bar",
        "orientation": "h",
        "name": legend[0],
        "marker": {"color": legend[1], "line": outline},
        "width": 2 * _HALF_BAR,
        # To plotly, a bar's value is where it ends, so the duration has to come as text.
        "hovertemplate": "%{customdata}<br>starts at %{base:,.3~f} ms<extra></extra>",
        "y": [bar.row for bar in bars],
        "base": [bar.start for bar in bars],
        "x": [bar.length for bar in bars],
        "customdata": [bar.hover for bar in bars],
    }


def _label(text: str, y: float) -> dict[str, Any]:
    place = {"xref": "paper", "x": 0, "xanchor": "left", "y": y, "yanchor": "bottom", "borderpad": 0}
    return {"text": text, "showarrow": False, "align": "left", "font": {"size": 11}, **place}


def _notes(longest: LongestKernel) -> list[dict[str, Any]]:
    """A caption, and a mark on the bar, which may itself be too thin to point at."""
    bar = longest.bar
    text = f"<b>Longest kernel: {longest.duration}</b><br>{wrapped(longest.name)}"
    caption = _label(text, (_CAPTION_TOP + _TOP) / 2) | {"yanchor": "middle", "xshift": 4}
    mark = {"text": "▼", "x": bar.start + bar.length / 2, "y": bar.row - _HALF_BAR, "yanchor": "bottom", "yshift": -5}
    return [
        caption | {"font": {"size": 11, "color": HIGHLIGHT_TEXT}},
        mark | {"showarrow": False, "font": {"size": 16, "color": HIGHLIGHT}, "hovertext": bar.hover},
    ]


def _highlight(longest: LongestKernel) -> list[dict[str, Any]]:
    """The caption's band, a line from it down to the bar, and the bar's outline."""
    bar, line = longest.bar, {"color": HIGHLIGHT, "width": 2}
    middle, top, bottom = bar.start + bar.length / 2, bar.row - _HALF_BAR, bar.row + _HALF_BAR
    band = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": _CAPTION_TOP + 0.05, "y1": _TOP - 0.05}
    return [
        band | {"fillcolor": HIGHLIGHT_BAND, "line": line | {"width": 1}},
        {"type": "line", "x0": middle, "x1": middle, "y0": _TOP - 0.05, "y1": top, "line": line | {"width": 1}},
        {"type": "rect", "x0": bar.start, "x1": bar.start + bar.length, "y0": top, "y1": bottom, "line": line},
    ]
