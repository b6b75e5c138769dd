"""An out-of-memory error joined with the state of the memory: which GPU it was, and the figures that it left out."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ipygpu import frameworks
from ipygpu.display import words
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.memory import GIB, HOST, MIB, Failure, Gathering, Idioms, Memory, Pool, RunningModel
from ipygpu.gpumem import allocators
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.oom.garbage import Collected
from ipygpu.gpumem.oom.stack import Call
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.tensors.branches import Branch
from ipygpu.gpumem.tensors.results import KeptResult
from ipygpu.gpumem.tensors.roots import LAST_TRACEBACK
from ipygpu.gpumem.tensors.tensor_scan import Holder

_NO_ACCOUNT = Account(device=None)
_SIZE_TOLERANCE = 0.15
"""How far an error's figure for a GPU's size may be from the driver's."""


class Cause(NamedTuple):
    code: str
    title: str
    fix: Fix
    gain: int = 0
    """The bytes that curing it would make available."""
    evidence: tuple[Evidence, ...] = ()
    alternatives: tuple[Evidence, ...] = ()
    """Other cures, which are shown beside the fix."""


@dataclass(frozen=True)
class Incident:
    failure: Failure
    """The error's own figures come first. Its gaps are filled from the state."""
    account: Account
    pool: Pool | None
    """The allocator of the framework that raised the error."""
    state: MemoryState
    calls: Sequence[Call] = ()
    collected: Sequence[Collected] = ()

    @property
    def raiser(self) -> str:
        if self.failure.framework:
            return frameworks.title(self.failure.framework)
        return self.failure.library or "CUDA"

    @property
    def holders(self) -> list[Holder]:
        return self.state.scan.holders_on(self.failure.device)

    @property
    def hidden_holders(self) -> list[Holder]:
        """The last traceback is this error's own, so it came too late to be the cause."""
        return [holder for holder in self.holders if holder.kind != "variable" and holder.name != LAST_TRACEBACK]

    @property
    def least_gain(self) -> int:
        """A desktop's 200 MiB would "explain" any small request, so a cause has to be a real share of the card."""
        return self.failure.total // 10 if self.failure.total else 256 * MIB

    @property
    def branches(self) -> list[Branch]:
        return [branch for branch in self.state.scan.branches if branch.device == self.failure.device]

    @property
    def results(self) -> list[KeptResult]:
        return [result for result in self.state.scan.results if result.device == self.failure.device]

    @property
    def graph_bytes(self) -> int:
        """What the graphs of the variables and of this traceback take, with their results."""
        return sum(branch.with_graph for branch in self.branches if branch.is_variable)

    def variables_of(self, call: Call) -> list[Branch]:
        return [branch for branch in self.branches if branch.is_variable and branch.name.frame == id(call.frame)]

    @cached_property
    def memory(self) -> Memory:
        return allocators.memory_of(self.failure.framework)

    @property
    def idioms(self) -> Idioms | None:
        return self.memory.idioms

    @cached_property
    def model(self) -> RunningModel | None:
        return self.memory.running_model([call.frame for call in self.calls])

    @cached_property
    def gathering(self) -> Gathering | None:
        return self.memory.gathering([call.frame for call in self.calls])

    @property
    def calls_outside_model(self) -> Sequence[Call]:
        return self.calls[: self.model.depth] if self.model else self.calls

    @property
    def model_caller(self) -> Call | None:
        """The user's call, if it runs the model itself and not through a library."""
        outside = self.calls_outside_model
        return outside[-1] if self.model and outside and outside[-1].is_users else None

    @property
    def cell(self) -> Call | None:
        """Under a cell magic it is the body."""
        return next((call for call in reversed(self.calls) if call.is_users and call.is_cell), None)

    @property
    def scopes(self) -> list[ast.AST]:
        """The source of the cell, and of the user's functions that were running."""
        return [call.nesting[0] for call in self.calls if call.nesting]


def build_incident(
    failure: Failure, state: MemoryState, calls: Sequence[Call] = (), collected: Sequence[Collected] = ()
) -> Incident:
    account = _NO_ACCOUNT if failure.device == HOST else _likely_account(failure, state)
    failure = replace(failure, device=failure.device or account.device)
    pools = {pool.framework: pool for pool in state.pools_on(failure.device)}
    suspects = [framework for framework in failure.suspects if framework in pools]
    if len(suspects) == 1:
        failure = replace(failure, framework=suspects[0])
    pool = pools.get(failure.framework) if failure.framework else None
    if failure.total is None and account.memory_total is not None:
        failure = replace(failure, total=account.memory_total, free=account.bytes_of("free"))
    if failure.in_use is None and pool:
        # The failed step's own tensors are gone by now, so the peak is nearer to the truth.
        in_use = pool.in_use if failure.is_outside_pool else pool.peak or pool.in_use
        failure = replace(failure, in_use=in_use, reserved=pool.reserved, limit=pool.limit)
    return Incident(failure, account, pool, state, calls, [part for part in collected if part.device == failure.device])


def is_full(free: int | None, total: int | None) -> bool:
    # The driver's own reserve, some hundreds of MiB, is in what looks free.
    return free is not None and free <= min(GIB, (total or 0) // 6)


def precise_size(number_of_bytes: int) -> str:
    """With two decimals, as in the frameworks' messages."""
    return f"{number_of_bytes / GIB:.2f} GiB" if number_of_bytes >= 0.25 * GIB else words.size(number_of_bytes)


def _likely_account(failure: Failure, state: MemoryState) -> Account:
    # An error from a worker or another machine may be about a GPU that is not one of these.
    accounts = [account for account in state.accounts if _could_be_same_size(failure, account)]
    named = [account for account in accounts if failure.device and account.device == failure.device]
    possible = [account for account in accounts if not (failure.device and account.device)]
    used_here = [account for account in possible if account.is_ours]
    visible = [account for account in possible if account.device]
    likely = named or used_here or visible
    # Where CUDA could not even start, only the driver's figures are left, and they don't say which GPU was meant.
    all_full = all(is_full(account.bytes_of("free"), account.memory_total) for account in possible)
    if not likely and (len(possible) == 1 or all_full):
        likely = possible
    return max(likely, key=_share_in_use, default=_NO_ACCOUNT)


def _could_be_same_size(failure: Failure, account: Account) -> bool:
    if not (failure.total and account.memory_total):
        return True
    return abs(account.memory_total / failure.total - 1) < _SIZE_TOLERANCE


def _share_in_use(account: Account) -> float:
    return (account.memory_used or 0) / (account.memory_total or 1)
