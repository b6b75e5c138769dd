"""A log's numbers and times, as ipygpu wrote them or as a spreadsheet saved them again."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

_UNKNOWN = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none"))
_IGNORED = re.compile(r"[\s'\u2019]|%$")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_PLAIN = re.compile(r"\+?\d{1,15}(?:([.,])\d{1,20})?(?:e[+-]?\d{1,2})?")
_ISO_WITH_SECONDS = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_MINUTE = re.compile(r"\d:(\d\d)")
_PLAUSIBLE_TIMES = range(2 * 86_400, 2**32)


class UnreadableError(Exception):
    """Its text follows the number of the line."""


class Values:
    """It belongs to one file, because one number can show how to read the others."""

    def __init__(self) -> None:
        self.are_rounded = False
        self.lack_time_zone = False
        self._groups_thousands: dict[str, bool] = {}

    def number(self, field: str, column: str) -> int | None:
        if field.isdecimal() and len(field) < 10:
            return int(field)
        value = self._decimal(field, column) if field else None
        if value is None:
            return None
        self.are_rounded = self.are_rounded or _is_rounded(value)
        return round(value)

    def time(self, readable: str, unix: str) -> int:
        """Seconds since 1970, from whichever of the two columns is still exact."""
        moment = None
        if _ISO_WITH_SECONDS.match(readable := readable.strip().removeprefix("'")):
            with suppress(ValueError):
                moment = datetime.fromisoformat(readable.replace("Z", "+00:00"))
        if moment and not 1971 <= moment.year <= 2100:
            moment = None
        if moment and moment.tzinfo:
            return int(moment.timestamp())
        value = self._decimal(unix, "unix_time")
        if value is not None and not _is_rounded(value) and _agrees(int(value), readable):
            return int(value)
        if moment:
            self.lack_time_zone = True
            return int(moment.timestamp())
        raise UnreadableError(
            f"has no exact time: time is {readable[:40]!r} and unix_time is {unix[:40]!r}. Save it again with "
            "unix_time as a plain whole number, or open the original"
        )

    def _decimal(self, field: str, column: str) -> Decimal | None:
        text = _IGNORED.sub("", field).lower()
        if text in _UNKNOWN:
            return None
        grouped, plain = _GROUPED.fullmatch(text), _PLAIN.fullmatch(text)
        if grouped and plain:
            # The log has only whole numbers, so 16,384 has no decimals. But 16,000 could be 16.
            is_grouped = self._groups_thousands.get(grouped[1]) if text.endswith("000") else True
            if is_grouped is None:
                raise UnreadableError(
                    f"has {field!r} under {column}, which could be {text[:-4]} or {text[:-4]}000. Save it again "
                    "with no decimals and no thousands separator"
                )
            grouped = grouped if is_grouped else None
        if grouped and len(text) < 30:
            self._groups_thousands[grouped[1]] = True
            return Decimal(text.replace(grouped[1], "").replace(",", "."))
        if plain:
            if plain[1]:
                self._groups_thousands[plain[1]] = False
            return Decimal(text.replace(",", "."))
        raise UnreadableError(f"has {field[:40]!r} under {column}, which must be a number, zero or more")


def _is_rounded(value: Decimal) -> bool:
    """1.64E+04 has lost its last digits, and 1.6384E+04 has not."""
    return int(value.as_tuple().exponent) > 0


def _agrees(unix: int, readable: str) -> bool:
    """A rounded time can be saved in full, as 1798850000. Time zones differ by quarters of an hour, so minutes tell."""
    minute = _MINUTE.search(readable)
    return unix in _PLAUSIBLE_TIMES and (not minute or (int(minute[1]) - unix // 60) % 15 in (0, 1))
