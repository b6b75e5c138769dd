"""plotly charts that show something in every front end."""

from __future__ import annotations

import json
from typing import Any

import plotly.graph_objects as go

PLOTLY = "application/vnd.plotly.v1+json"
_GRID = "rgba(128,128,128,0.25)"
_AXIS = {"gridcolor": _GRID, "linecolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
# A kernel can't know the page's theme, so the chart is transparent and its grey reads on light and on dark.
THEME: dict[str, Any] = {
    "layout": {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#808080"},
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": "#808080", "activecolor": "#3b8bd9"},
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
        from IPython.display import display

        html, text = self._fallback
        display({PLOTLY: json.loads(self.to_json()), "text/html": html, "text/plain": text}, raw=True)
