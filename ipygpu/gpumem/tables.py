"""Accounts and holders as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ipygpu.display.page import Mark, Table
from ipygpu.display.words import count, listing, size
from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.census import Holder, Tensor
from ipygpu.gpumem.meters import INTERVAL, Usage

SAMPLED = Mark(
    "info", f"≥ marks a peak that was only sampled, every {INTERVAL * 1000:.0f} ms, and may have been higher."
)
_HOLDERS = 15
_BAR = 20


def signed(change: int) -> str:
    return f"{'+' if change > 0 else '-'}{size(abs(change))}" if change else "0"


def peak_text(usage: Usage) -> str:
    return "≥ " * usage.peak_is_sampled + size(usage.peak)


def some(names: Sequence[str], most: int = 3) -> str:
    return listing([*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])])


def of_account(account: Account) -> Table:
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


def of_other_gpus(accounts: Sequence[Account]) -> Table:
    rows = []
    for account in accounts:
        known = account.memory_used is not None and account.memory_total is not None
        used = f"{size(account.memory_used or 0)} of {size(account.memory_total or 0)}" if known else "unknown"
        names = [part.name for part in account.parts if part.kind == "process"]
        rows.append((f"{account.title}: {account.name}", used, account.error or some(names)))
    return Table("GPUs that this kernel is not using", ("", "in use", "by"), tuple(rows))


def _bar(part: int | None, total: int | None) -> str:
    if part is None or not total:
        return ""
    return f"{'█' * round(_BAR * part / total)} {part / total:.0%}".strip()


def of_holders(device: str, holders: Sequence[Holder]) -> Table:
    rows = [row for holder in holders[:_HOLDERS] for row in _rows(holder)]
    if rest := holders[_HOLDERS:]:
        tensors = count(sum(holder.count for holder in rest), "tensor")
        rows.append((f"{len(rest)} more", size(sum(holder.bytes for holder in rest)), tensors))
    where = "in RAM" if device == HOST else f"on {device}"
    title = f"Tensors {where}: {size(sum(holder.bytes for holder in holders))}"
    return Table(title, ("held by", "size", "what"), tuple(rows))


def _rows(holder: Holder) -> Iterator[tuple[str, str, str]]:
    first = holder.largest[0]
    is_plain = holder.count == 1 and first.name == holder.name
    what = _form(first) if is_plain else ", ".join(filter(None, [holder.type, count(holder.count, "tensor")]))
    if holder.cell is not None and not holder.name.startswith("Out["):
        what += f"; from cell [{holder.cell}]"
    if holder.shared_with:
        what += f"; shared with {some(holder.shared_with, 2)}"
    yield holder.name, size(holder.bytes), what
    if list(holder.roles) == ["tensors"]:
        if not is_plain:
            yield "└ largest" if holder.count > 1 else "└", size(first.bytes), f"{first.name}: {_form(first)}"
        return
    for role, total in () if is_plain else holder.roles.items():
        largest = next(tensor for tensor in holder.largest if tensor.role == role)
        example = f"{largest.name}: {_form(largest)}"
        yield f"└ {role}", size(total), example if largest.bytes == total else f"largest is {example}"


def _form(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}" + ", a view that keeps all of its storage" * tensor.is_view
