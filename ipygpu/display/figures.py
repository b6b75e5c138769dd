"""plotly charts that show something in every front end."""

from __future__ import annotations

import json
from html import escape
from typing import Any

import plotly.graph_objects as go

from ipygpu.display.page import printable

PLOTLY = "application/vnd.plotly.v1+json"
# Not "responsive": JupyterLab refits a chart by itself, and with that setting a resized one loses its height.
_CONFIG = {"showSendToCloud": False, "displaylogo": False}
_GRID = "rgba(128,128,128,0.25)"
_AXIS = {"gridcolor": _GRID, "linecolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
# A kernel can't know the page's theme, so the chart is transparent and its grey reads on light and on dark.
THEME: dict[str, Any] = {
    "layout": {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#808080"},
        "modebar": {
            "bgcolor": "rgba(0,0,0,0)",
            "color": "#808080",
            "activecolor": "#3b8bd9",
            # "Share chart" uploads the data. Removed here, it is also gone from a figure's `show` and `write_html`.
            "remove": ["sendChartToCloud"],
        },
        "colorway": ["#3b8bd9", "#d9822b", "#2e9e4f", "#a463d6", "#d1568f", "#1fa5a5"],
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


class Figure(go.Figure):  # type: ignore[misc]
    """plotly's own display raises without nbformat, and shows nothing where its extension is absent."""

    _fallback: tuple[str, str] = ("", "")

    def with_fallback(self, html: str, text: str) -> Figure:
        self._fallback = html, text
        return self

    def _ipython_display_(self) -> None:
        show(json.loads(self.to_json()), *self._fallback)


def as_text(name: str) -> str:
    """plotly reads tags and entities in its labels, and MathJax reads dollars."""
    return escape(printable(name), quote=False).replace("$", "&#36;")


def show(chart: dict[str, Any], html: str, text: str) -> None:
    """Display plotly's JSON, or else the HTML, or else the text."""
    from IPython.display import display

    display({PLOTLY: chart | {"config": _CONFIG}, "text/html": html, "text/plain": text}, raw=True)
