"""A history's memory over time, as stacked areas."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ipygpu.display.page import Picture
from ipygpu.display.words import duration, size
from ipygpu.gpumem.peak.model import ROLES, Peak, Role

COLOURS: dict[Role, str] = {
    "weights": "#3b8bd9",
    "gradients": "#a463d6",
    "optimizer state": "#1fa5a5",
    "other": "#a9744f",
    "activations": "#d9822b",
    "temporaries": "#d1568f",
    "unknown": "#999999",
}
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 796, 20, 150


def draw(peak: Peak) -> Picture | None:
    if len(peak.moments) < 2 or not peak.bytes:
        return None
    highest = max(reversed(peak.moments), key=lambda moment: sum(moment.roles.values()))
    x = _x(highest.position)
    axis = f"{duration(peak.seconds * 1e9)}, from the first allocation" if peak.seconds else "allocations, in order"
    shapes = [
        *_areas(peak),
        f'<path d="M{_LEFT} {_TOP}H{_RIGHT}" stroke="#808080" stroke-dasharray="3 3"/>',
        f'<path d="M{x - 4:g} {_TOP - 9}h10l-5 8z"/>',
        f'<text x="{_LEFT - 6}" y="{_TOP + 4}" text-anchor="end">{size(peak.bytes)}</text>',
        f'<text x="{_LEFT - 6}" y="{_BOTTOM}" text-anchor="end">0</text>',
        f'<text x="{_RIGHT}" y="{_BOTTOM + 16}" text-anchor="end">{axis}</text>',
    ]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_RIGHT + 8} {_BOTTOM + 22}" fill="#808080" '
        f'font-family="sans-serif" font-size="12">{"".join(shapes)}</svg>'
    )
    return Picture("memory over time, by what it holds", svg)


def _x(position: float) -> float:
    # The last moment is at 1, and gets a little width too.
    return round(_LEFT + position * (_RIGHT - _LEFT - 4), 1)


def _areas(peak: Peak) -> Iterator[str]:
    """From the top one down, each filled to the axis and painted over the one before."""
    for count in range(len(ROLES), 0, -1):
        role = ROLES[count - 1]
        if not any(moment.roles.get(role) for moment in peak.moments):
            continue
        levels = [sum(moment.roles.get(lower, 0) for lower in ROLES[:count]) for moment in peak.moments]
        heights = [round(_BOTTOM - (_BOTTOM - _TOP) * level / peak.bytes) for level in levels]
        steps = "".join(
            f"H{_x(moment.position):g}V{height}"
            for moment, (before, height) in zip(peak.moments, pairwise([_BOTTOM, *heights]), strict=True)
            if height != before
        )
        yield f'<path d="M{_LEFT} {_BOTTOM}{steps}H{_RIGHT}V{_BOTTOM}z" fill="{COLOURS[role]}"/>'
