"""Measures one cell for `%%gpumem`, with the allocators' counters, their histories and two searches for tensors."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from ipygpu import frameworks, session
from ipygpu.frameworks.base.allocations import History, Recording
from ipygpu.frameworks.base.memory import HOST, MIB
from ipygpu.gpumem.peak import replay
from ipygpu.gpumem.peak.model import Peak, Role
from ipygpu.gpumem.peak.roles import Sightings
from ipygpu.gpumem.tensors.roots import outcome_root
from ipygpu.gpumem.tensors.tensor_scan import TensorScan, scan_tensors
from ipygpu.gpumem.tracking.cell_usage import CellUsage, HolderChange
from ipygpu.gpumem.tracking.meters import Meter, Usage, UsageSampler

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_LASTING_ROLES: tuple[Role, ...] = ("weights", "optimizer state")


def is_set_up(statement: ast.stmt) -> bool:
    """A framework can be recorded only once it is imported, so these run first if they are at the top of the cell."""
    return isinstance(statement, ast.Import | ast.ImportFrom) or (
        isinstance(statement, ast.Assign) and "environ[" in ast.unparse(statement.targets[0])
    )


class Measurement:
    def __init__(self, shell: InteractiveShell, budget: float, file: str) -> None:
        """`file` is the name of the cell's code."""
        self._shell, self._budget, self._file = shell, budget, file
        self._before = scan_tensors(shell, budget)
        self._recordings: dict[str, Recording] = {}
        self._sampler = UsageSampler(self._is_recording)
        self._sampler.begin()

    def _is_recording(self) -> bool:
        return any(recording.is_running() for recording in list(self._recordings.values()))

    def record(self) -> None:
        """Start on the history of each framework that has been imported since the last call."""
        for name, framework in frameworks.registered().items():
            allocations = None if name in self._recordings else framework.allocations()
            if allocations and (recording := allocations.record()):
                self._recordings[name] = recording

    def finish(self, value: object = None, error: BaseException | None = None) -> CellUsage:
        """The cell ended with that value or that error, neither of which IPython has stored yet."""
        try:
            usages = self._sampler.finish()
            self._sampler.close()
        finally:
            histories = {
                Meter(history.device, history.framework): history
                for recording in self._recordings.values()
                for history in recording.finish()
            }
        after = scan_tensors(self._shell, self._budget, more_roots=[outcome_root(self._shell, value, error)])
        is_thorough = not (self._before.unfinished or after.unfinished)
        sightings = Sightings(self._before.uses, after.uses, is_thorough, has_failed=error is not None)
        peaks, corrected = {}, []
        for usage in usages:
            if usage.device == HOST:
                corrected.append(usage)
            elif found := _from_history(usage, histories.get(usage.meter), sightings):
                corrected.append(found[0])
                peaks[usage.meter] = found[1]
            else:
                corrected.append(usage)
                peaks[usage.meter] = _from_counter(usage, self._before, after)
        reasons = {name: reason for name, recording in self._recordings.items() if (reason := recording.why_partial())}
        # Two partial searches would differ by chance.
        changes = _changes(self._before, after) if is_thorough else None
        result = CellUsage(corrected, changes, peaks, reasons, self._file, has_failed=error is not None)
        session.current().failed_peak = (id(error), result.peak) if error is not None and result.peak else None
        return result


def _from_history(usage: Usage, history: History | None, sightings: Sightings) -> tuple[Usage, Peak] | None:
    """None if there is no history, or the counters saw a peak that it missed."""
    if history is None:
        return None
    peak = replay.explain(history, sightings)
    highest = peak.bytes + (peak.rounding or 0)
    # The rounding of a block that is older than the history can be a little out.
    if usage.peak > highest + max(2 * MIB, highest // 100):
        return None
    if not usage.peak_is_sampled:
        return usage, replace(peak, is_exact=history.is_whole, rounding=max(0, usage.peak - peak.bytes))
    usage = replace(usage, peak=max(usage.peak, highest), peak_is_sampled=not history.is_whole)
    return usage, replace(peak, is_exact=history.is_whole, rounding=usage.peak - peak.bytes)


def _from_counter(usage: Usage, before: TensorScan, after: TensorScan) -> Peak:
    """What a model and its optimizer held at both ends of the cell, they held at its peak."""

    def held(scan: TensorScan, role: Role) -> int:
        holders = scan.holders_on(usage.device)
        return sum(size for holder in holders for name, size in holder.roles.items() if name == role)

    roles = {role: min(held(before, role), held(after, role)) for role in _LASTING_ROLES}
    if sum(roles.values()) > usage.peak:  # some are another framework's
        roles = {}
    roles["unknown"] = usage.peak - sum(roles.values())
    return Peak(usage.device, usage.framework, roles, is_exact=not usage.peak_is_sampled)


def _changes(before: TensorScan, after: TensorScan) -> list[HolderChange]:
    totals: Counter[tuple[str, str]] = Counter()
    for holder in before.holders:
        totals[holder.name, holder.device] -= holder.bytes
    for holder in after.holders:
        totals[holder.name, holder.device] += holder.bytes
    changes = [HolderChange(name, device, change) for (name, device), change in totals.items() if change]
    return sorted(changes, key=lambda holder: -abs(holder.change))
