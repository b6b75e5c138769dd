"""A snapshot from a file, which may be of an older layout, damaged, or something else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from ipygpu.frameworks.base.allocations import Origin
from ipygpu.frameworks.torch.allocations.stacks import Stacks

WITH_ADDRESS = ("alloc", "free_requested", "free_completed", "segment_alloc", "segment_free")
_DEEPEST = 1000
_LONGEST_PATH = 1000
_LONGEST_NAME = 200
_FRAME_KEYS = ("filename", "line", "name")


def is_snapshot(data: object) -> bool:
    """Other programs' data has "segments" too. `torch.cuda.memory_snapshot()` gives only the list of them."""
    if isinstance(data, dict):
        if "device_traces" in data or data.get("segments") == []:
            return True
        data = data.get("segments")
    return isinstance(data, list) and bool(data) and isinstance(data[0], dict) and "blocks" in data[0]


def checked(snapshot: Any) -> dict[str, Any]:
    """The snapshot as a dictionary. Raises ValueError unless all that is read from it has the right type."""
    if isinstance(snapshot, list):
        snapshot = {"segments": snapshot}
    (segments,) = _lists([snapshot.get("segments")], "the segments")
    _require_records(segments, "a segment")
    _require_numbers(segments, "a segment", "address", "total_size")
    _require_numbers([segment for segment in segments if "device" in segment], "a segment", "device")

    blocks = list(chain.from_iterable(_lists([segment.get("blocks") for segment in segments], "a segment's blocks")))
    _require_records(blocks, "a block")
    _require_numbers(blocks, "a block", "size")
    _require_texts(blocks, "a block", "state")
    _require_numbers([block for block in blocks if "requested_size" in block], "a block", "requested_size")
    histories = _lists([block["history"] for block in blocks if "history" in block], "a block's history")
    latest = [history[0] for history in histories if history]
    _require_records(latest, "a block's history")
    _require_numbers(latest, "a block's history", "real_size")

    (traces,) = _lists([snapshot.get("device_traces") or []], "the device_traces")
    for_all_gpus = list(chain.from_iterable(_lists(traces, "a GPU's events")))
    _check_events(for_all_gpus)
    return {"segments": segments, "device_traces": traces}


def _check_events(events: Sequence[Any]) -> None:
    _require_records(events, "an event")
    _require_texts(events, "an event", "action")
    _require_numbers([event for event in events if event["action"] in WITH_ADDRESS], "an event", "addr", "size")
    _require_numbers([event for event in events if event["action"] == "oom"], "an event", "size")
    _require_numbers([event for event in events if "time_us" in event], "an event", "time_us")


def _lists(values: list[Any], name: str) -> list[list[Any]]:
    if not set(map(type, values)) <= {list}:
        raise ValueError(f"there is no list for {name}")
    _require_distinct([value for value in values if value], f"the list of {name}")
    return values


def _require_records(values: Sequence[Any], name: str) -> None:
    if not set(map(type, values)) <= {dict}:
        raise ValueError(f"{name} is not a dictionary")
    _require_distinct(values, name)


def _require_distinct(values: Sequence[object], name: str) -> None:
    """A pickle refers to an object again in two bytes, so a small file could stand for any amount of work."""
    if len(set(map(id, values))) < len(values):
        raise ValueError(f"{name} appears more than once")


def _require_numbers(records: Sequence[Any], name: str, *keys: str) -> None:
    for key in keys:
        values = [record.get(key) for record in records]
        least = -(2**63) if key in ("addr", "address", "time_us") else 0
        if values and not (set(map(type, values)) == {int} and least <= min(values) and max(values) < 2**64):
            raise ValueError(f"{name} has no valid {key!r}")


def _require_texts(records: Iterable[Any], name: str, key: str) -> None:
    if not {type(record.get(key)) for record in records} <= {str}:
        raise ValueError(f"{name} has no valid {key!r}")


class SavedStacks(Stacks):
    """Checks each stack, and reads it once however often it is repeated. Older releases and JSON share no frames."""

    def __init__(self) -> None:
        super().__init__()
        self._by_list: dict[int, Origin] = {}
        self._by_content: dict[tuple[object, ...], Origin] = {}
        self._frames: dict[object, dict[str, Any]] = {}

    def origin(self, frames: Sequence[Mapping[str, Any]], layer: str | None = None) -> Origin:
        if not frames:
            return super().origin(())
        origin = self._by_list.get(id(frames))
        if origin is None:
            try:
                content = tuple(map(itemgetter(*_FRAME_KEYS), frames[:_DEEPEST]))
                origin = self._by_content.get(content)
            except (LookupError, TypeError):
                raise ValueError("a stack is not a list of frames with a filename, a line and a name") from None
            if origin is None:
                origin = self._by_content[content] = super().origin(list(map(self._frame, content)))
            self._by_list[id(frames)] = origin
        return origin

    def _frame(self, content: tuple[Any, ...]) -> dict[str, Any]:
        if content not in self._frames:
            file, line, function = content
            if (type(file), type(line), type(function)) != (str, int, str):
                raise ValueError("a frame has no valid filename, line or name")
            shortened = file[-_LONGEST_PATH:], line, function[:_LONGEST_NAME]
            self._frames[content] = dict(zip(_FRAME_KEYS, shortened, strict=True))
        return self._frames[content]
