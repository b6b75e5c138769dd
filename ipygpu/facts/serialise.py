"""Facts as JSON and back, so that one machine can gather them and another can judge them."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from enum import Enum
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.facts.tasks import Reason, Unanswered


def to_dict(facts: Facts) -> dict[str, Any]:
    """`unknown` and `pending` repeat `unanswered` in words."""
    unknown = {task.topic: task.detail for task in facts.unanswered if task.reason is not Reason.PENDING}
    pending = [task.topic for task in facts.pending]
    plain: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(facts)))
    return plain | {"unknown": unknown, "pending": pending}


def from_dict(saved: dict[str, Any]) -> Facts:
    """Keys that this release does not know are passed over, and those that are absent get their defaults."""
    try:
        facts: Facts = _build(Facts, saved)
        if "unanswered" in saved:
            return facts
        unknown = saved.get("unknown", {})
        return dataclasses.replace(facts, unanswered=tuple(map(Unanswered.from_topic, unknown, unknown.values())))
    except (TypeError, ValueError, AttributeError) as error:
        raise IpygpuError(f"These are not the facts of a check: {error}.") from None


def _build(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if value is None else _build(arguments[0], value)
    if origin is tuple:
        return tuple(_build(arguments[0], member) for member in value)
    if origin is dict:
        return {key: _build(arguments[1], member) for key, member in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _build(hints[name], member) for name, member in value.items() if name in hints})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    return value
