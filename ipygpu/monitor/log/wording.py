"""Names, sizes and times, as both the report and the chart give them."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from ipygpu.display.words import size
from ipygpu.monitor.log.columns import MIB, Holder, decode_holders, decode_text
from ipygpu.monitor.log.reader import Row
from ipygpu.monitor.log.summary import Device, Summary


class Wording:
    """Times are this machine's at the log's end, throughout, so that a change of the clocks can't fold the chart."""

    def __init__(self, summary: Summary) -> None:
        self._end = datetime.fromtimestamp(summary.last, timezone.utc).astimezone()
        self._is_one_day = self.moment(summary.first).date() == self._end.date()
        self._names_hosts = len(summary.hosts) > 1
        self.zone = str(timezone(self._end.utcoffset() or timedelta()))

    def moment(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self._end.tzinfo).replace(tzinfo=None)

    def time(self, time: int) -> str:
        return self.moment(time).strftime("%H:%M:%S" if self._is_one_day else "%Y-%m-%d %H:%M:%S")

    def gpu(self, device: Device | Row) -> str:
        name = device.gpu.strip() or "the GPU"
        return f"{'simulated ' if device.is_simulated else ''}{name}{self.on(device.host)}"

    def on(self, host: str) -> str:
        return f" on {decode_text(host)}" if self._names_hosts else ""


def in_order(device: Device | Row) -> tuple[object, ...]:
    """GPU 1.10 comes after GPU 1.9."""
    return device.is_simulated, device.host, [(len(digits), digits) for digits in re.findall(r"\d+", device.gpu)]


def amount(used: int | None, total: int | None) -> str:
    if used is None:
        return "unknown"
    return f"{size(used * MIB)} of {size(total * MIB)}" if total else size(used * MIB)


def holders(row: Row, most: int) -> list[str]:
    found = decode_holders(row.holders.strip())
    rest = [f"{len(found) - most} more"] if len(found) > most else []
    return [*map(_holder, found[:most]), *rest]


def _holder(holder: Holder) -> str:
    held = "size unknown" if holder.mib is None else size(holder.mib * MIB)
    return f"{holder.name}: {held}" + ("" if holder.cell is None else f" in cell {holder.cell}")


def cell(row: Row) -> str:
    return f"cell {row.cell} of {decode_text(row.kernel)}" if row.kernel else f"cell {row.cell}"


def length(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{seconds / 86_400:.1f} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
