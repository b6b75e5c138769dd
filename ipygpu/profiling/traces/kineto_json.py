"""The JSON of a Kineto trace, a batch of events at a time, so that the parsed file is never in memory whole."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET, field

from ipygpu.profiling.traces.model import Progress

_BATCH_BYTES = 2**17
_BARE_LIST = re.compile(rb"\s*\[")
_LIST = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*")')
_NOT_A_NUMBER = re.compile(rb'":(?<!\\":) *-?(?:inf|nan)\b')  # as C++ prints them
_REST = "\0"
"""The key under which the end of the list is parsed, with all that follows it."""


class Details(msgspec.Struct, gc=False):
    """The `args` that are used. The parser skips the rest, which are most of the file."""

    correlation: Any = 0
    device: Any = UNSET
    size: Any = field(default=UNSET, name="bytes")
    name: Any = UNSET
    stack: Any = field(default=None, name="Call stack")
    external_id: Any = field(default=0, name="External id")
    python_id: Any = field(default=0, name="Python id")
    allocated: Any = field(default=UNSET, name="Total Allocated")
    device_id: Any = field(default=UNSET, name="Device Id")
    device_type: Any = field(default=UNSET, name="Device Type")


class Event(msgspec.Struct, gc=False):
    """Its fields take any value, because an odd one matters only in an event that is used."""

    ph: Any = UNSET
    cat: Any = ""
    name: Any = UNSET
    pid: Any = UNSET
    tid: Any = UNSET
    ts: Any = UNSET
    dur: Any = UNSET
    args: Details | list[Any] | str | float | bool | None = None


_DECODER = msgspec.json.Decoder(list[Event])


class Document:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.fields: dict[str, Any] = {}
        """What stands beside the events. It is whole once the last batch has been read."""
        self.has_events = False
        self.has_only_events = True

    def batches(self, progress: Progress) -> Iterator[list[Event]]:
        content = self._content
        start, opening = self._find_list()
        size = _BATCH_BYTES
        while opening and (cut := _BETWEEN_EVENTS.search(content, start + size)):
            try:
                events = self._batch(start, cut.start())
            except json.JSONDecodeError as error:
                if error.msg == "Extra data":  # the list has ended
                    break
                if error.pos < len(error.doc) - 1 and not error.msg.startswith("Unterminated"):
                    raise self._damage(start, error) from None
                size *= 2  # the cut fell inside an event
            else:
                yield events
                start, size = cut.end(), _BATCH_BYTES
                progress(start / len(content))
        yield self._last_batch(start, opening)

    def _find_list(self) -> tuple[int, bytes]:
        """Where the events begin, and what makes JSON of the file from there on."""
        start = len(codecs.BOM_UTF8) if self._content.startswith(codecs.BOM_UTF8) else 0
        if found := _BARE_LIST.match(self._content, start):
            return found.end(), b"["
        if found := _LIST.search(self._content, start):
            try:
                self.fields = _parse_leniently(self._content[start : found.end()] + b"]}")
            except json.JSONDecodeError:
                return start, b""
            self.fields.pop("traceEvents", None)
            return found.end(), b"{%b:[" % json.dumps(_REST).encode()
        return start, b""

    def _batch(self, start: int, end: int) -> list[Event]:
        """It parses only if `end` truly lies between two events."""
        text = b"".join((b"[", memoryview(self._content)[start:end], b"]"))
        try:
            return _DECODER.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return self._events(_parse_leniently(text))

    def _last_batch(self, start: int, opening: bytes) -> list[Event]:
        try:
            top = _parse_leniently(opening + self._content[start:])
        except json.JSONDecodeError as error:
            raise self._damage(start, error) from None
        self._content = b""
        if isinstance(top, dict):
            self.fields |= top
            top = self.fields.pop(_REST if opening else "traceEvents", None)
            self.has_only_events &= "traceEvents" not in self.fields
        self.has_events = isinstance(top, list)
        return self._events(top) if self.has_events else []

    def _events(self, items: list[Any]) -> list[Event]:
        events = [item for item in items if isinstance(item, dict)]
        self.has_only_events &= len(events) == len(items)
        try:
            return msgspec.convert(events, list[Event])
        except (msgspec.ValidationError, UnicodeError):
            raise ValueError("is damaged: an event has a field that is invalid") from None

    def _damage(self, start: int, error: json.JSONDecodeError) -> ValueError:
        line = self._content.count(b"\n", 0, start) + error.lineno
        return ValueError(f"is cut short or damaged: it stops being JSON at line {line}")


def _parse_leniently(text: bytes) -> Any:
    """Kineto has written raw control characters, bytes that are not UTF-8, and `inf`. msgspec refuses them."""
    return json.loads(_NOT_A_NUMBER.sub(b'":NaN', text).decode("utf-8", "replace"), strict=False)
