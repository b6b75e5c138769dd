"""Says why the tensors do not fit: in RAM before an offload, or on a GPU before a restore."""

from __future__ import annotations

from collections.abc import Sequence

from ipygpu.display.words import size
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.memory import MIB
from ipygpu.gpumem.accounts import KERNEL_PARTS
from ipygpu.gpumem.offloading.names import Holding
from ipygpu.gpumem.state import MemoryState
from ipygpu.gpumem.wording import first_few
from ipygpu.system import memory

_SPARE = 128 * MIB
_SPARE_SHARE = 0.03
"""Together, the RAM that is left for the kernel to go on working. At the limit, the system would kill it."""
_PER_PIECE = 2048
"""The objects that describe one allocation, which outweigh a small tensor."""


def require_ram(moving: Sequence[Holding], pieces: int) -> None:
    total = sum(holding.bytes for holding in moving)
    needed = total + _SPARE + int(total * _SPARE_SHARE) + pieces * _PER_PIECE
    if not total or needed <= memory.room().bytes:
        return
    memory.give_back()
    room = memory.room()
    if needed <= room.bytes:
        return
    where = f"under this container's or job's limit of {size(room.limit)}" if room.limit else "on this machine"
    largest = first_few([f"{holding.name} ({size(holding.bytes)})" for holding in moving if holding.name])
    raise IpygpuError(
        f"There is too little RAM, so nothing was moved. Offloading {size(total)} needs {size(needed)} with some to "
        f"spare, and only {size(room.bytes)} is free {where}. "
        + (f"The tensors are held by {largest}. " if largest else "")
        + f"Delete {size(needed - room.bytes)} of tensors or other data, and then offload again."
    )


def no_room_on_gpu(device: str, needed: int, state: MemoryState) -> str:
    account = next((account for account in state.accounts if account.device == device), None)
    lead = f"{account.title if account else device} has no room for the {size(needed)} of offloaded tensors"
    safe = "Nothing was moved, and they are safe in RAM."
    if account is None or account.memory_total is None or account.memory_used is None:
        return f"{lead}. {safe} Free some of that GPU's memory, and then restore again."
    free = account.bytes_of("free")
    if free > needed * 1.1 + 20 * MIB:  # more than the allocator's rounding explains
        return (
            f"{lead}, although {size(free)} of it is free. {safe} If you have set a limit on this kernel's share of "
            "the GPU, raise it. Then restore again."
        )
    holders = [(part.name, part.bytes) for part in account.parts if part.kind == "process"]
    own = state.scan.holders_on(device)
    if sum(holder.bytes for holder in own) > needed // 20:
        holders.append((f"this kernel ({first_few([holder.name for holder in own])})", account.bytes_of(*KERNEL_PARTS)))
    if (hidden := account.bytes_of("unattributed")) > account.memory_total // 20:  # less is the driver's own
        holders.append(("something that the driver does not list", hidden))
    holders.sort(key=lambda holder: -(holder[1] or 0))
    who = "; ".join(f"{name} holds {size(held) if held else 'some'}" for name, held in holders[:3])
    shortfall = f"at least {size(needed - free)}" if needed > free else "a little more"
    return (
        f"{lead}: only {size(free)} is free. "
        + (f"Of the rest, {who}. " if who else "")
        + f"{safe} Restore again when {shortfall} has been freed."
    )
