"""The timeline as a picture, for where plotly is absent."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterator

from ipygpu.display import words
from ipygpu.profiling.views.timeline.bars import (
    HIGHLIGHT,
    HIGHLIGHT_BAND,
    HIGHLIGHT_TEXT,
    STEPS,
    Drawing,
    LongestKernel,
)

_LEFT, _WIDTH = 10, 980
_ROW = 34
_BAR = 14
_CAPTION = 22
_LINE = 20


def draw(drawing: Drawing) -> str:
    """HTML with an image, because Jupyter strips an inline SVG from a notebook that is not trusted."""
    top = _LINE + (_CAPTION if drawing.longest else 0)
    bottom = top + _ROW * len(drawing.rows)
    middles = range(top + _ROW - _BAR // 2, bottom, _ROW)
    legend, lowest = _legend(drawing, bottom + _LINE)
    shapes = [
        *_axis(drawing.length),
        *_bars(drawing, middles),
        *(_highlight(drawing.longest, drawing.length, middles) if drawing.longest else ()),
        *(_text(name, _LEFT, y - _BAR // 2 - 4) for y, name in zip(middles, drawing.rows, strict=True)),
        *legend,
    ]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {lowest + 12}" fill="#808080" '
        f'font-family="sans-serif" font-size="12">{"".join(shapes)}</svg>'
    )
    source = base64.b64encode(svg.encode()).decode()
    return f'<img src="data:image/svg+xml;base64,{source}" alt="timeline" style="width:100%;max-width:72em">'


def _text(text: str, x: float, y: float, more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {more}>{html.escape(text)}</text>'


def _axis(length: float) -> Iterator[str]:
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        label = words.duration(share * length * 1e6) if share else "0"
        yield _text(label, _LEFT + _WIDTH * share, 14, f'text-anchor="{anchor}"')


def _bars(drawing: Drawing, middles: range) -> Iterator[str]:
    scale = _WIDTH / drawing.length
    for legend, bars in drawing.series.items():
        gap = 1 if legend == STEPS else 0
        path = "".join(
            f"M{_LEFT + scale * bar.start:.1f} {middles[bar.row]}h{max(0.1, scale * bar.length - gap):.1f}"
            for bar in bars
        )
        yield f'<path d="{path}" stroke="{legend[1]}" stroke-width="{_BAR}"/>'


def _highlight(longest: LongestKernel, length: float, middles: range) -> Iterator[str]:
    left, width = _LEFT + _WIDTH * longest.bar.start / length, _WIDTH * longest.bar.length / length
    middle, top = left + width / 2, middles[longest.bar.row] - _BAR // 2
    yield f'<path d="M{_LEFT} {_LINE}h{_WIDTH}v{_CAPTION}H{_LEFT}z" fill="{HIGHLIGHT_BAND}" stroke="{HIGHLIGHT}"/>'
    caption = f"Longest kernel: {longest.duration}, {longest.name}"
    yield _text(caption, _LEFT + 6, _LINE + 15, f'fill="{HIGHLIGHT_TEXT}" font-weight="bold"')
    yield f'<path d="M{middle:.1f} {_LINE + _CAPTION}V{top}l-5 -10h10l-5 10" stroke="{HIGHLIGHT}" fill="{HIGHLIGHT}"/>'
    outline = f"M{left:.1f} {top}h{width:.1f}v{_BAR}H{left:.1f}z"
    yield f'<path d="{outline}" stroke="{HIGHLIGHT}" stroke-width="2" fill="none"/>'


def _legend(drawing: Drawing, y: int) -> tuple[list[str], int]:
    """Its shapes, and where its last line is."""
    shapes, x = [], _LEFT
    for label, colour in drawing.series:
        width = 34 + 7 * len(label)
        if x + width > _LEFT + _WIDTH:
            x, y = _LEFT, y + _LINE
        shapes += [f'<path d="M{x} {y}h{_BAR}" stroke="{colour}" stroke-width="{_BAR}"/>', _text(label, x + 18, y + 4)]
        x += width
    return shapes, y
