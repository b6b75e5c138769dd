"""Which of a Kineto trace's times can be true. They are microseconds, as floats."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ipygpu.profiling.traces.intervals import Array
from ipygpu.profiling.traces.model import LATEST_NS

_SECOND, _MINUTE, _DAY = 1e6, 60e6, 86_400e6
_FURTHEST = LATEST_NS / 1000 / 2
_ENOUGH_TO_BE_WORK = 10


def possible(starts: Array, lengths: Array, windows: Iterable[tuple[float, float]]) -> Array:
    """Which events to keep. `windows` are the starts and lengths that the profiler gives for its own run.

    Only the distances between times count, so the order of the events and a shift in time change nothing.
    """
    keep: Array = (np.abs(starts) < 2.0**63) & (lengths >= 0) & (lengths < _FURTHEST)
    if not keep.any():
        return keep
    # A record that CUPTI never filled in has no length, and there may be more of those than of true ones.
    lasting = keep & (lengths > 0)
    moments = np.unique(starts[lasting if lasting.any() else keep])
    middle = moments[len(moments) // 2]
    window = max(
        ((start, start + length) for start, length in windows if start <= middle <= start + length < start + _FURTHEST),
        key=lambda window: (window[1] - window[0], window),
        default=None,
    )
    slack = _MINUTE if window else _DAY
    first, last = _extent(moments, window, slack)
    ends = np.where(keep, starts, 0) + np.where(keep, lengths, 0)
    lasting &= (starts >= first) & (ends <= last + slack) & (starts <= last)
    last = ends[lasting].max(initial=last)
    keep &= lasting | ((lengths == 0) & (starts >= first - _SECOND) & (starts <= last + _SECOND))
    return keep


def _extent(moments: Array, window: tuple[float, float] | None, pause: float) -> tuple[float, float]:
    """The first and the last start that is true. Beyond a long pause, a few events are strays and many are work."""
    breaks = np.flatnonzero(np.diff(moments) > pause) + 1
    firsts, lasts = np.r_[0, breaks], np.r_[breaks, len(moments)] - 1
    counts = lasts - firsts + 1
    main = np.flatnonzero(counts == counts.max())[-1]  # of equals the later, because lost times are 0
    is_work = (counts >= _ENOUGH_TO_BE_WORK) | (2 * counts > counts[main])
    if window:
        is_work |= (moments[lasts] >= window[0]) & (moments[firsts] <= window[1])
    is_work &= np.abs(moments[firsts] - moments[firsts[main]]) < _FURTHEST
    edges = [moments[firsts[is_work][0]], moments[lasts[is_work][-1]], *(window or ())]
    return min(edges), max(edges)


def nanoseconds(times: Array, origin: float = 0) -> Array:
    """Since `origin`. A fraction is rounded by itself, because the product of the whole would lose its last digit."""
    whole, base = np.floor(times), np.floor(origin)
    rounded: Array = (whole - base).astype(np.int64) * 1000 + np.rint((times - whole) * 1000).astype(np.int64)
    rounded -= round((origin - base) * 1000)
    return rounded
