"""The phrases and fixes that the report and the out-of-memory note share."""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu import frameworks
from ipygpu.display.words import listing, size
from ipygpu.findings import Fix
from ipygpu.frameworks.base.memory import Setting
from ipygpu.gpumem.tensors.results import KeptResult
from ipygpu.gpumem.tensors.tensor_scan import Holder

FREE_COMMAND = "%gpumem --free"


def first_few(names: Sequence[str], limit: int = 3) -> str:
    """`a, b, c and 4 more`."""
    shown = list(names[:limit])
    if len(names) > limit:
        shown.append(f"{len(names) - limit} more")
    return listing(shown)


def names_with_sizes(holders: Sequence[Holder]) -> str:
    return first_few([f"{holder.name} ({size(holder.bytes)})" for holder in significant(holders)])


def significant(holders: Sequence[Holder]) -> list[Holder]:
    """Beside a model, a loss of 4 bytes is noise."""
    least = max((holder.bytes for holder in holders), default=0) / 100
    return [holder for holder in holders if holder.bytes >= least]


def kept_by(results: Sequence[KeptResult], amount: str) -> str:
    """`out and loss keep 2 GiB of autograd graph`."""
    names = [name for result in results for name in result.names]
    what = "autograd graph" if is_mostly_graph(results) else "outputs"
    return f"{first_few(names)} {'keeps' if len(names) == 1 else 'keep'} {amount} of {what}"


def is_mostly_graph(results: Sequence[KeptResult]) -> bool:
    return sum(result.saved for result in results) >= sum(result.bytes for result in results) / 4


def set_variable(framework: str, setting: Setting) -> Fix:
    title = frameworks.title(framework)
    command = f"%env {setting.variable}={setting.value}"
    if not setting.is_late:
        return Fix(f"It is not too late to prevent that. Run this before {title} does any work:", (command,))
    if setting.was_missed:
        reason = f"You made the setting below too late, after {title} had started."
    else:
        reason = f"The setting below prevents this, but {title} has started, so it is too late to set it here."
    return Fix(f"{reason} Restart the kernel, and put this in the first cell, before the imports:", (command,))
