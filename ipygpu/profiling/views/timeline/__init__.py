"""The timeline, thinned to a fixed size: as plotly's JSON, and as a picture for where plotly is absent."""

from __future__ import annotations

from typing import Any

from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.views.timeline import bars, chart, picture, rows


class Timeline:
    """It covers the steady steps or, with none, the whole capture."""

    def __init__(self, capture: AnalysedCapture) -> None:
        self._drawing = bars.thin(rows.choose(capture))

    def __bool__(self) -> bool:
        return bool(self._drawing.series)

    def plotly(self) -> dict[str, Any]:
        return chart.draw(self._drawing)

    def picture(self) -> str:
        return picture.draw(self._drawing)
