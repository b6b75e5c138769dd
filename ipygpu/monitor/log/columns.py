"""Format 1 of the log: its columns, and how names and holders are spelled. Every later release must read it.

It is made to survive a spreadsheet. Numbers are whole, so no locale has a decimal mark to change, and none is long
enough to be shown with an exponent. The time is there twice. A row is always one line.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

COLUMNS = (
    "time",
    "gpu",
    "memory_used_mib",
    "memory_total_mib",
    "utilization_percent",
    "kernel",
    "cell",
    "holders",
    "status",
    "reason",
    "host_memory_used_mib",
    "host_memory_total_mib",
    "host_cpu_percent",
    "temperature_c",
    "power_w",
    "throttled_by",
    "gpu_name",
    "host",
    "run",
    "unix_time",
    "source",  # last, and never empty, so that a row that was cut short can be told from a whole one
)
MEASURED, SIMULATED = "measured", "simulated"
CELL_START = "cell-start"
"""The status of a row that has no readings, and only says that a cell began."""
MIB = 2**20

# Where the list separator is a semicolon, a spreadsheet would begin a new field, and perhaps a formula, after one.
_RESERVED = re.compile("^'|^ | \\Z|[%|;\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NOT_TAKEN_AS_TEXT = re.compile(r"[=+\-@].*|[\d\We]+|true|false", re.IGNORECASE)
_HOLDER = re.compile(r"(.*): (?:(\d{1,15}) MiB|size unknown)(?: in cell (\d{1,15}))?")


class Holder(NamedTuple):
    name: str
    mib: int | None = None
    cell: int | None = None


def encode_text(text: str) -> str:
    return _kept_as_text(_escaped(text))


def decode_text(field: str) -> str:
    # Some spreadsheets take the apostrophe away, and others save it.
    return _unescaped(field.removeprefix("'"))


def encode_holders(holders: Iterable[Holder]) -> str:
    """`train.ipynb (4242): 6144 MiB in cell 7 | unattributed: 284 MiB`"""
    return _kept_as_text(" | ".join(map(_spelled, holders)))


def decode_holders(field: str) -> list[Holder]:
    holders = []
    for part in filter(None, field.removeprefix("'").split(" | ")):
        match = _HOLDER.fullmatch(part)
        name, *numbers = match.groups() if match else (part,)
        holders.append(Holder(_unescaped(name), *(int(number) if number else None for number in numbers)))
    return holders


def _spelled(holder: Holder) -> str:
    size = "size unknown" if holder.mib is None else f"{holder.mib} MiB"
    cell = "" if holder.cell is None else f" in cell {holder.cell}"
    return f"{_escaped(holder.name)}: {size}{cell}"


def _kept_as_text(field: str) -> str:
    return f"'{field}" if _NOT_TAKEN_AS_TEXT.fullmatch(field) else field


def _escaped(text: str) -> str:
    return _RESERVED.sub(lambda match: quote(match[0], errors="surrogatepass"), text)


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeDecodeError:  # someone typed a percent sign
        return text
