"""Who holds a GPU's memory, on as many lines as there are to spare."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

from ipygpu.display.words import size
from ipygpu.monitor.terminal import lines
from ipygpu.monitor.terminal.lines import FAINT, Line

_MINOR_SHARE = 0.05
_SHORTEST_NAME = 22
_SIZE_WIDTH = len("1023 MiB")
_UNITS = ((2 * 86_400, 86_400, "days"), (3600, 3600, "h"), (60, 60, "min"), (0, 1, "s"))


class Holder(NamedTuple):
    name: str
    memory: int | None
    activity: str
    colour: str
    is_minor: bool
    """A little memory that no process accounts for, which nearly every GPU has."""
    is_idle: bool

    @property
    def amount(self) -> str:
        return "?" if self.memory is None else size(self.memory)

    @property
    def activity_style(self) -> str:
        return lines.IDLE if self.is_idle else FAINT


def of(device: dict[str, Any], now: float, encoding: str) -> list[Holder]:
    """The largest first, so that the smallest are the ones left out."""
    found = []
    for index, holder in enumerate(sorted(device["holders"], key=lambda holder: -(holder["memory_used"] or 0))):
        is_someone = holder["kind"] in ("notebook", "process")
        is_small = (holder["memory_used"] or 0) < _MINOR_SHARE * (device["memory_total"] or 0)
        found.append(
            Holder(
                lines.inert(holder["name"], encoding),
                holder["memory_used"],
                lines.inert(_activity(holder, now), encoding),
                lines.HOLDER_COLOURS[index % len(lines.HOLDER_COLOURS)] if is_someone else FAINT,
                is_minor=holder["kind"] == "unattributed" and is_small,
                is_idle=holder["state"] == "idle",
            )
        )
    return found


def _activity(holder: dict[str, Any], now: float) -> str:
    state: str = holder["state"] or ""
    if holder["since"] is None or state not in ("idle", "busy"):
        return state
    seconds = max(0, now - holder["since"])
    unit_seconds, unit = next((length, unit) for least, length, unit in _UNITS if seconds >= least)
    return f"{state} for {seconds // unit_seconds:.0f} {unit}"


class Lister:
    """Lists the holders of any GPU in a sample. It knows them all, to align their names and keep them distinct."""

    def __init__(self, everyone: Sequence[Holder], width: int | None) -> None:
        """With no `width`, no name is shortened."""
        self._names: Collection[str] = {holder.name for holder in everyone}
        self._width = width
        self._name_width = max((cell_len(holder.name) for holder in everyone if holder.activity), default=0)
        self.left_out = 0
        """How many holders have been counted and not named."""

    def rows(self, holders: Sequence[Holder], count: int) -> list[Line]:
        """One to a row. If there are too few rows, the last has all the rest."""
        if len(holders) <= count or self._width is None:
            return [self._row(holder) for holder in holders]
        return [*map(self._row, holders[: count - 1]), self.in_a_row(holders[count - 1 :], self._width)]

    def _row(self, holder: Holder) -> Line:
        start: Line = [("● ", holder.colour), (f"{holder.amount:>{_SIZE_WIDTH}}  ", "")]
        end: Line = [(f"  {holder.activity}", holder.activity_style)] if holder.activity else []
        if self._width is None:
            return [*start, (lines.padded(holder.name, self._name_width if end else 0), ""), *end]
        room = self._width - lines.length(start)
        if room - lines.length(end) < min(_SHORTEST_NAME, cell_len(holder.name)):
            end = []
        room -= lines.length(end)
        name = lines.shortened(holder.name, max(room, 3), self._names)
        column = min(self._name_width, room, self._width - lines.length(start) - len("  idle for 59 min"))
        return [*start, (lines.padded(name, column if end else 0), ""), *end]

    def in_a_row(self, holders: Sequence[Holder], width: int) -> Line:
        """As many as fit, and then how many more there are."""
        for shown in range(min(len(holders), width // _SHORTEST_NAME + 1), 0, -1):
            for with_activity in (True, False):
                if line := self._side_by_side(holders, shown, width, with_activity=with_activity):
                    self.left_out += len(holders) - shown
                    return line
        self.left_out += len(holders)
        return [(f"+{len(holders)} more", FAINT)] if holders else []

    def _side_by_side(self, holders: Sequence[Holder], shown: int, width: int, *, with_activity: bool) -> Line | None:
        def joined(names: list[str]) -> Line:
            line: Line = []
            for holder, name in zip(holders, names, strict=False):
                line += [("  ● " if line else "● ", holder.colour), (f"{holder.amount}  {name}", "")]
                if with_activity and holder.activity:
                    line.append((f" {holder.activity}", holder.activity_style))
            return [*line, (_more(holders[shown:], with_size=width > 2 * _SHORTEST_NAME), FAINT)]

        names = [holder.name for holder in holders[:shown]]
        room = width - lines.length(joined([""] * shown))
        sizes = [cell_len(name) for name in names]
        least = _SHORTEST_NAME if shown > 1 or with_activity else 8
        for longest in range(max(least, min(max(sizes), room)), least - 1, -1):
            if sum(min(longest, length) for length in sizes) <= room:
                return joined([lines.shortened(name, longest, self._names) for name in names])
        return None


def _more(holders: Sequence[Holder], *, with_size: bool) -> str:
    if not holders:
        return ""
    sizes = [holder.memory for holder in holders]
    total = f" ({size(sum(filter(None, sizes)))})" if with_size and None not in sizes else ""
    return f"  +{len(holders)} more{total}"
