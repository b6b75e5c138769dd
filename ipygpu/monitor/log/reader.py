"""Reads a log one row at a time, also after a spreadsheet has saved it again."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import json
import os
import re
import stat
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from ipygpu.display.words import count
from ipygpu.errors import IpygpuError
from ipygpu.monitor.log.columns import MEASURED, SIMULATED
from ipygpu.monitor.log.values import UnreadableError, Values
from ipygpu.system import file_kinds

LARGEST_FILE = 2 * 2**30
_LONGEST_LINE = 2**17
_LINES_ABOVE_HEADER = 100
_NUMBERS = (
    "memory_used_mib",
    "memory_total_mib",
    "utilization_percent",
    "host_memory_used_mib",
    "host_memory_total_mib",
    "cell",
)
_TEXTS = ("gpu", "gpu_name", "holders", "kernel", "status", "reason", "host", "run")
_STAMP = ("time", "unix_time", "source")
_NVIDIA_SMI = re.compile(r"(memory\.(used|total|free)|utilization\.gpu|used_gpu_memory) \[")
_HOW_TO_LOG = "`%gpuwatch --log FILE` and `ipygpu watch --log FILE` write one."


class Row(NamedTuple):
    """Sizes are in MiB. Text is as the file spells it, since few rows are ever shown."""

    time: int
    is_simulated: bool
    used: int | None
    total: int | None
    utilization: int | None
    host_used: int | None
    host_total: int | None
    cell: int | None
    gpu: str
    gpu_name: str
    holders: str
    kernel: str
    status: str
    reason: str
    host: str
    run: str


class Reader:
    def __init__(self, path: str) -> None:
        self.path = path
        self._values = Values()
        self._columns: list[str] = []
        self._delimiter = ","
        self._line_number = 0
        self._skipped = self._first_skipped = 0

    def rows(self) -> Iterator[Row]:
        """Raises IpygpuError for a file that is no log, or that can be read in more than one way."""
        try:
            with self._open() as file:
                lines = self._lines(file)
                self._find_header(lines)
                yield from self._rows(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))
        except UnreadableError as error:
            raise IpygpuError(f"Line {self._line_number} of {self.path} {error}.") from None
        except csv.Error as error:
            raise IpygpuError(f"Line {self._line_number} of {self.path} is not CSV: {error}.") from None
        except (OSError, ValueError) as error:
            raise IpygpuError(f"{self.path} can't be read: {getattr(error, 'strerror', None) or error}.") from None

    def notes(self) -> Iterator[str]:
        """What the user should know about the rows that have been read."""
        if self._skipped:
            where = f"{'at' if self._skipped == 1 else 'from'} line {self._first_skipped}"
            yield f"Left out: {count(self._skipped, 'incomplete row')}, {where}."
        if self._values.are_rounded:
            yield "Some figures were rounded when the file was saved again, so they are approximate."
        if self._values.lack_time_zone:
            yield "The times have lost their time zone, and are taken as this machine's."
        if "gpu" not in self._columns and "memory_used_mib" in self._columns:
            yield "The column gpu is missing, so the chart has the highest reading of all the GPUs."
        if "source" not in self._columns:
            yield "The column source is missing, so simulated readings and rows that were cut short can't be told."

    def _open(self) -> io.TextIOWrapper:
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a plain file"
            raise IpygpuError(f"{self.path} is {kind}. Name the log itself, such as gpu.csv.")
        if not status.st_size:
            raise IpygpuError(f"{self.path} is empty, so it is not a log. {_HOW_TO_LOG}")
        if status.st_size > LARGEST_FILE:
            raise IpygpuError(
                f"{self.path} is larger than {LARGEST_FILE // 2**30} GiB, which is the most that ipygpu plots. "
                "Copy its first line, and the rows that you want, to another file."
            )
        with open(self.path, "rb") as file:
            start = file.read(4096)
        self._refuse_other_kinds(start)
        return open(self.path, encoding=json.detect_encoding(start), errors="replace")

    def _refuse_other_kinds(self, start: bytes) -> None:
        kind = file_kinds.identify(start)
        if kind is file_kinds.Kind.ZIP:
            raise IpygpuError(f"{self.path} is a workbook or a zip archive. Save it as CSV, or unpack it.")
        if kind is file_kinds.Kind.GZIP:
            raise IpygpuError(f"{self.path} is packed with gzip. Unpack it, then open what comes out.")
        if kind:
            what = file_kinds.WRAPPERS.get(kind, f"is {kind.value}, and not a log")
            raise IpygpuError(f"{self.path} {what}.")

    def _lines(self, file: io.TextIOWrapper) -> Iterator[str]:
        while line := file.readline(_LONGEST_LINE):
            self._line_number += 1
            if self._columns and "\0" in line:  # what a power cut leaves of the rows that had not reached the disk
                line = line.replace("\0", "")
            yield line

    def _find_header(self, lines: Iterator[str]) -> None:
        what = "is not a log of ipygpu's: it has no header with the columns time and memory_used_mib"
        for line in itertools.islice(lines, _LINES_ABOVE_HEADER):
            if "\0" in line:
                what = "is a binary file, and not a log"
                break
            if _NVIDIA_SMI.search(line):
                what = "is nvidia-smi's CSV, and not a log of ipygpu's"
                break
            for delimiter in ",;\t|":
                names = _names(_unwrapped(_split(line, delimiter), delimiter))
                if {"time", "unix_time"} & set(names) and {"memory_used_mib", "host_memory_used_mib"} & set(names):
                    if twice := [name for name in (*_STAMP, *_NUMBERS, *_TEXTS) if names.count(name) > 1]:
                        raise UnreadableError(f"has two columns called {twice[0]}. Rename or remove one")
                    self._columns, self._delimiter = names, delimiter
                    return
        raise IpygpuError(f"{self.path} {what}. {_HOW_TO_LOG}")

    def _rows(self, records: Iterator[list[str]]) -> Iterator[Row]:
        width, number = len(self._columns), functools.lru_cache(4096)(self._values.number)  # most figures repeat
        stamp_in, numbers_in, texts_in = map(self._getter, (_STAMP, _NUMBERS, _TEXTS))
        last_stamp, moment, is_simulated = None, None, False
        line_number = self._line_number
        for fields in records:
            line_number += 1
            if len(fields) != width or line_number != self._line_number:
                self._fit(fields, line_number)
                line_number = self._line_number
            fields.append("")  # for the columns that the file lacks
            stamp = stamp_in(fields)
            if stamp != last_stamp:  # the rows of one sample share it
                moment, is_simulated = self._read_stamp(fields, *stamp)
                last_stamp = None if moment is None else stamp
            if moment is not None:
                yield Row._make((moment, is_simulated, *map(number, numbers_in(fields), _NUMBERS), *texts_in(fields)))

    def _getter(self, names: tuple[str, ...]) -> itemgetter[tuple[str, ...]]:
        return itemgetter(*(self._columns.index(name) if name in self._columns else -1 for name in names))  # type: ignore[arg-type]

    def _fit(self, fields: list[str], first_line: int) -> None:
        """Give the row the header's width, unless its fields may have shifted."""
        width = len(self._columns)
        fields[:] = _unwrapped(fields, self._delimiter)
        ours = (field for name, field in zip(self._columns, fields, strict=False) if name in _TEXTS)
        if first_line != self._line_number and any("\n" in field for field in ours):
            self._line_number = first_line
            raise UnreadableError("opens a quotation that it does not close. Mend or remove that line")
        if any(map(str.strip, fields[width:])):
            raise UnreadableError(f"has {len(fields)} fields, and the header has {width}. Mend or remove that line")
        fields[:] = (fields + [""] * width)[:width]

    def _read_stamp(self, fields: list[str], readable: str, unix: str, source: str) -> tuple[int | None, bool]:
        """A row's time, or None if it is no sample, and whether it is simulated."""
        source = source.strip().lower()
        is_whole = source in (MEASURED, SIMULATED) if "source" in self._columns else bool(readable or unix)
        if is_whole and (source or _names(fields[:-1]) != self._columns):
            return self._values.time(readable, unix), source == SIMULATED
        # Logs that were joined have the header again.
        if any(map(str.strip, fields)) and _names(fields[:-1]) != self._columns:
            if not (MEASURED.startswith(source) or SIMULATED.startswith(source)):
                raise UnreadableError(f"has {source[:40]!r} under source, which must be {MEASURED} or {SIMULATED}")
            self._skipped += 1
            self._first_skipped = self._first_skipped or self._line_number
        return None, False


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _unwrapped(fields: list[str], delimiter: str) -> list[str]:
    """A spreadsheet that expects semicolons puts each whole row in one cell, and may save that in quotes."""
    return _split(fields[0], delimiter) if len(fields) == 1 and "\n" not in fields[0] else fields


def _names(header: list[str]) -> list[str]:
    return [name.strip("\ufeff \t\xa0").lower().replace(" ", "_") for name in header]
