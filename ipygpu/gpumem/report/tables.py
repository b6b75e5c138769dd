"""Accounts and holders as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu.display.page import Table
from ipygpu.display.words import count, size
from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.tensors.tensor_scan import Holder, Tensor
from ipygpu.gpumem.wording import first_few

_SHOWN_HOLDERS = 15
_BAR_WIDTH = 20


def account_table(account: Account) -> Table:
    title = account.title + (f": {account.name}" if account.name else "")
    if account.device and account.index is not None:
        title += f" ({account.device} here)"
    if account.memory_total:
        title += f", {size(account.memory_total)}"
    rows = [
        (part.name, "unknown" if part.bytes is None else size(part.bytes), _bar(part.bytes, account.memory_total))
        for part in account.parts
    ]
    return Table(title, (), tuple(rows) or ((account.error or "The driver gives no figures for it.",),))


def other_gpus_table(accounts: Sequence[Account]) -> Table:
    rows = []
    for account in accounts:
        used = "unknown"
        if account.memory_used is not None and account.memory_total is not None:
            used = f"{size(account.memory_used)} of {size(account.memory_total)}"
        names = [part.name for part in account.parts if part.kind == "process"]
        rows.append((f"{account.title}: {account.name}", used, account.error or first_few(names)))
    return Table("GPUs that this kernel is not using", ("", "in use", "by"), tuple(rows))


def _bar(part: int | None, total: int | None) -> str:
    if part is None or not total:
        return ""
    return f"{'█' * round(_BAR_WIDTH * part / total)} {part / total:.0%}".strip()


def holders_table(device: str, holders: Sequence[Holder]) -> Table:
    # A loss of 4 bytes beside a model gets no row of its own.
    shown = [holder for holder in holders[:_SHOWN_HOLDERS] if holder.bytes >= min(1024, holders[0].bytes / 1000)]
    rows = [row for holder in shown for row in _holder_rows(holder)]
    if rest := holders[len(shown) :]:
        tensors = count(sum(holder.count for holder in rest), "tensor")
        rows.append((f"{len(rest)} more", size(sum(holder.bytes for holder in rest)), tensors))
    where = "in RAM" if device == HOST else f"on {device}"
    title = f"Tensors {where}: {size(sum(holder.bytes for holder in holders))}"
    return Table(title, ("held by", "size", "what"), tuple(rows))


def _holder_rows(holder: Holder) -> Iterator[tuple[str, str, str]]:
    first = holder.largest[0]
    is_bare_tensor = holder.count == 1 and first.name == holder.name
    contents = ", ".join(filter(None, [holder.type, count(holder.count, "tensor")]))
    what = _describe(first) if is_bare_tensor else contents
    if holder.cell is not None and holder.kind != "output":
        what += f"; from cell [{holder.cell}]"
    if holder.shared_with:
        what += f"; shared with {first_few(holder.shared_with, 2)}"
    yield holder.name, size(holder.bytes), what
    if is_bare_tensor:
        return
    if list(holder.roles) == ["tensors"]:
        yield "└ largest" if holder.count > 1 else "└", size(first.bytes), f"{first.name}: {_describe(first)}"
        return
    for role, total in holder.roles.items():
        largest = next(tensor for tensor in holder.largest if tensor.role == role)
        example = f"{largest.name}: {_describe(largest)}"
        yield f"└ {role}", size(total), example if largest.bytes == total else f"largest is {example}"


def _describe(tensor: Tensor) -> str:
    description = f"{tensor.dtype} {list(tensor.shape)}"
    return f"{description}, a view that keeps a larger tensor's memory alive" if tensor.is_view else description
