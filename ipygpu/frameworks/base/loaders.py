"""Where a cell's batches come from, and what a framework is asked when they come too slowly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from ipygpu.findings import Evidence, Fix

_MOST_WORKERS = 8


@dataclass
class Loader:
    """A source of batches. The hooks keep its counts up to date."""

    framework: str
    """Whose advice it gets."""
    kind: str
    """That framework's own word for it. So are the `features`."""
    variable: str | None = None
    """The user's variable that holds it or its settings."""
    definition: str | None = None
    """The statement that made that variable, if it can be run again."""
    workers: int = 0
    features: list[str] = field(default_factory=list)
    batch_size: int | None = None
    batches_per_step: int | None = None
    front_end: str | None = None
    """Whose own loop trains on it, if not the user's."""
    model: str | None = None
    """The variable that holds that front end's model."""
    steps: int = 0
    """Of a front end or `ipygpu.steps`, that took their batches from it."""
    epochs: int = 0
    batches: int = 0
    waited_ns: int = 0


@dataclass(frozen=True)
class SlowInput:
    loader: Loader | None
    op_names: Collection[str]
    cores: float | None
    """How many the process could use. It is unknown for a capture that ipygpu did not take."""
    epochs: int = 1
    is_in_users_code: bool = False
    is_plain_python: bool = False
    """Whether that code was seen to hold the GIL, so that threads can't run it side by side."""
    are_workers_idle: bool = False
    """Whether no worker was making a batch for most of the wait."""

    @property
    def useful_workers(self) -> int:
        return max(1, min(_MOST_WORKERS, int(self.cores or 1)))


@dataclass(frozen=True)
class InputAdvice:
    evidence: tuple[Evidence, ...] = ()
    fix: Fix | None = None
    """None if no setting of the loader would help."""
