"""The finding for a variable that keeps a step's graph or output, which `--free` can't release."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.display.words import size
from ipygpu.findings import Finding, Fix, Severity
from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.wording import FREE_COMMAND, is_mostly_graph, kept_by


def kept_results(state: MemoryState) -> Iterator[Finding]:
    for account in state.accounts:
        least = account.memory_total // 20 if account.memory_total else 256 * MIB
        results = [result for result in state.scan.results if result.device == account.device]
        results = [result for result in results if result.bytes >= least / 5]
        if (held := sum(result.bytes for result in results)) >= least:
            # Every healthy training loop leaves its last output behind.
            severity: Severity = "warning" if is_mostly_graph(results) else "info"
            names = ", ".join(name for result in results for name in result.names)
            fix = Fix("If you have finished with that step, release it:", (f"del {names}", FREE_COMMAND))
            yield Finding("result-kept", severity, f"{kept_by(results, size(held))} on {account.title}.", (), fix)
