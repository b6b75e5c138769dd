"""Lends the GPU: `offload` moves the tensors to RAM and keeps a `loan`, and `restore` brings them back."""

from __future__ import annotations

import gc
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from ipygpu import session
from ipygpu.display.words import size
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.offloading import NoRoomError, Plan
from ipygpu.gpumem import DEFAULT_BUDGET, allocators
from ipygpu.gpumem.offloading import room
from ipygpu.gpumem.offloading.loan import Loan, command
from ipygpu.gpumem.offloading.names import Holding, holdings
from ipygpu.gpumem.offloading.result import Transfer
from ipygpu.gpumem.state import MemoryState, gather_state
from ipygpu.system import exceptions, interrupts, memory


def offload() -> Transfer:
    loan, before = session.current().loan or Loan(), _reserved()
    found, _ = _safely(loan, _offload)
    return Transfer("offload", found, _state(), returned=before - _reserved(), offloaded=loan.settle())


def restore() -> Transfer:
    loan = session.current().loan
    if loan is None:
        return Transfer("restore", (), _state())
    found, still_in_ram = _safely(loan, _restore)
    return Transfer("restore", found, _state(), still_in_ram=still_in_ram)


def _offload(loan: Loan) -> tuple[Sequence[Holding], int]:
    plans = [offloader.plan_offload() for offloader in loan.offloaders.values()]
    found = _holdings(plans)
    room.require_ram([holding for holding in found if not holding.reason], sum(len(plan.pieces) for plan in plans))
    with interrupts.deferred():
        loan.open()
    for plan in plans:
        plan.run()
    return found, 0


def _restore(loan: Loan) -> tuple[Sequence[Holding], int]:
    plans = [offloader.plan_restore() for offloader in loan.offloaders.values()]
    found = _holdings(plans)
    try:
        for plan in plans:
            plan.run()
    except NoRoomError as full:
        _give_back(loan)
        needed = sum(holding.bytes for holding in found if holding.device == full.device)
        raise IpygpuError(room.no_room_on_gpu(full.device, needed, _state())) from None
    return found, sum(plan.still_in_ram for plan in plans)


def _safely(loan: Loan, work: Callable[[Loan], tuple[Sequence[Holding], int]]) -> tuple[Sequence[Holding], int]:
    """However the work ends, the loan is in order, and no traceback keeps a plan and so the memory."""
    try:
        try:
            return work(loan)
        except BaseException as error:
            for link in exceptions.chain(error):
                traceback.clear_frames(link.__traceback__)
            raise
        finally:
            with interrupts.deferred():
                loan.settle()
                _give_back(loan)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Interrupted. {_where_things_are(loan)}") from None
    except (RuntimeError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0] or "out of RAM"
        raise IpygpuError(f"Moving the tensors failed: {cause}\n{_where_things_are(loan)}") from error


def _where_things_are(loan: Loan) -> str:
    if total := loan.settle():
        return (
            f"{size(total)} of tensors are in RAM, and any others are on the GPU. "
            f"Run {command('offload')} to have them all in RAM, or {command('restore')} to have them all on the GPU."
        )
    return "Nothing is offloaded."


def _give_back(loan: Loan) -> None:
    gc.collect()  # a plan may be part of a cycle
    for offloader in loan.offloaders.values():
        with suppress(RuntimeError):  # after a fault on the GPU every CUDA call fails
            offloader.give_back()
    memory.give_back()


def _holdings(plans: Sequence[Plan]) -> tuple[Holding, ...]:
    return holdings([piece for plan in plans for piece in plan.pieces])


def _reserved() -> Counter[str]:
    reserved: Counter[str] = Counter()
    for pool in allocators.pools():
        reserved[pool.device] += pool.reserved or 0
    return reserved


def _state() -> MemoryState:
    return gather_state(session.current().shell, DEFAULT_BUDGET)
