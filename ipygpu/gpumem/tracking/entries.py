"""One tracked cell, and the rule that spots a cell which keeps more memory each time it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ipygpu.display.words import listing, size
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base.memory import HOST, MIB
from ipygpu.gpumem.tracking.meters import Meter, Usage
from ipygpu.gpumem.tracking.wording import meter_title, signed_size

_GROWING_RUNS = 3
"""The first run makes the cell's variables, and during the second the old ones are still alive."""
_CODE_LENGTH = 50


@dataclass(frozen=True)
class Entry:
    cell: int | None
    source: str
    usage: tuple[Usage, ...]

    @property
    def label(self) -> str:
        return f"[{self.cell or ' '}]"

    @property
    def code(self) -> str:
        lines = [line.strip() for line in self.source.splitlines() if line.strip()]
        first = next((line for line in lines if not line.startswith("#")), "")
        return first if len(first) <= _CODE_LENGTH and len(lines) == 1 else first[:_CODE_LENGTH] + " …"

    def on(self, meter: Meter) -> Usage | None:
        return next((usage for usage in self.usage if usage.meter == meter), None)


def find_growth(runs: Sequence[Entry]) -> Finding | None:
    """`runs` are all of the same code."""
    recent = runs[-_GROWING_RUNS:]
    for latest in recent[-1].usage:
        usages = [usage for run in recent if (usage := run.on(latest.meter))]
        if len(usages) == _GROWING_RUNS and _is_growing(usages):
            return _growth_finding(recent, usages)
    return None


def _is_growing(usages: Sequence[Usage]) -> bool:
    least = 4 * MIB if usages[0].device == HOST else MIB  # the process's RAM drifts by itself
    # A cell that reloads what another has deleted gains each time too, but ends where it ended before.
    piles_up = all(later.after - earlier.after >= least for earlier, later in pairwise(usages))
    return piles_up and all(usage.change >= least for usage in usages)


def _growth_finding(runs: Sequence[Entry], usages: Sequence[Usage]) -> Finding:
    average = sum(usage.change for usage in usages) // len(usages)
    changes = listing(f"{signed_size(usage.change)} in {run.label}" for run, usage in zip(runs, usages, strict=True))
    return Finding(
        "cell-grows",
        "warning",
        f"Cell {runs[-1].label} keeps about {size(average)} more each time it is run.",
        (Evidence("code", runs[-1].code), Evidence(meter_title(usages[0].meter), changes)),
        Fix(
            "Look for a list that the cell appends to, a loss kept without .item(), or a tensor as its last line. "
            "To see which variable grows, put %%gpumem on the cell's first line and run it again."
        ),
        usages[0].framework,
    )
