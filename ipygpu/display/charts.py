"""Geometry for small SVG charts."""

from __future__ import annotations

from collections.abc import Sequence

Run = list[tuple[float, float]]


def runs(
    times: Sequence[float], values: Sequence[float | None], span: tuple[float, float], top: float, gap: float
) -> list[Run]:
    """Points in a 100 by 100 box. The line breaks where a value is unknown or `gap` seconds are missing."""
    found: list[Run] = []
    previous = None
    for time, value in zip(times, values, strict=True):
        if value is not None:
            if previous is None or time - previous > gap:
                found.append([])
            x = 100 * (time - span[0]) / (span[1] - span[0])
            found[-1].append((round(max(0, x), 1), round(100 - 100 * min(1, value / top), 1)))
        previous = None if value is None else time
    return found


def line(found: Sequence[Run]) -> str:
    return "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in run) for run in found)


def area(found: Sequence[Run]) -> str:
    return "".join(f"{line([run])}V100H{run[0][0]:g}Z" for run in found)
