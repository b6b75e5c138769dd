"""Small pieces of English, and units."""

from __future__ import annotations

from collections.abc import Iterable


def listing(items: Iterable[str], conjunction: str = "and") -> str:
    """`a`, `a and b` or `a, b and c`, without repeats."""
    *first, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(number_of_bytes: int) -> str:
    if 0 < abs(number_of_bytes) < 2**20:
        return f"{number_of_bytes} B" if abs(number_of_bytes) < 1024 else f"{number_of_bytes / 1024:.0f} KiB"
    mebibytes = number_of_bytes / 2**20
    if abs(mebibytes) >= 1024:
        return f"{mebibytes / 1024:.1f} GiB"
    return f"{mebibytes:.1f} MiB".replace(".0 ", " ") if abs(mebibytes) < 10 else f"{mebibytes:.0f} MiB"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def duration(nanoseconds: float) -> str:
    if nanoseconds >= 1e9:
        value, unit = nanoseconds / 1e9, "s"
    elif nanoseconds >= 1e6:
        value, unit = nanoseconds / 1e6, "ms"
    else:
        value, unit = nanoseconds / 1e3, "µs"
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def rate(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, leaves the rest alone."""
    return text[:1].upper() + text[1:]
