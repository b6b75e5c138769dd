"""Facts as JSON and back, so that one machine can gather them and another can judge them."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from ipygpu.errors import IpygpuError
from ipygpu.facts import Facts
from ipygpu.facts.tasks import Reason, Unanswered
from ipygpu.system import plain_data


def to_dict(facts: Facts) -> dict[str, Any]:
    """`unknown` and `pending` repeat `unanswered` in words."""
    unknown = {task.topic: task.detail for task in facts.unanswered if task.reason is not Reason.PENDING}
    pending = [task.topic for task in facts.pending]
    plain: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(facts)))
    return plain | {"unknown": unknown, "pending": pending}


def from_dict(saved: dict[str, Any]) -> Facts:
    """Keys that this release does not know are passed over, and those that are absent get their defaults."""
    try:
        facts: Facts = plain_data.build(Facts, saved)
        if "unanswered" in saved:
            return facts
        unknown = saved.get("unknown", {})
        return dataclasses.replace(facts, unanswered=tuple(map(Unanswered.from_topic, unknown, unknown.values())))
    except (TypeError, ValueError, AttributeError) as error:
        raise IpygpuError(f"These are not the facts of a check: {error}.") from None
