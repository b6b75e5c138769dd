"""The rows that a sample adds to the log."""

from __future__ import annotations

import socket
from datetime import datetime
from typing import Any

from ipygpu.monitor.log.columns import CELL_START, MEASURED, MIB, SIMULATED, Holder, encode_holders, encode_text

Row = dict[str, object]
_NAMED_HOLDERS = 20


def of_sample(sample: dict[str, Any], moment: float) -> list[Row]:
    """One for each GPU, or one with the reason that there is none.

    A kernel that logs adds `kernel` and `cell` to the sample, since it may hold no memory and so be no holder.
    """
    host = sample["host"]
    shared = _stamp(moment, sample["simulated"]) | {
        "status": sample["status"],
        "reason": encode_text(sample["reason"] or ""),
        "host_memory_used_mib": _whole(host["memory_used"], MIB),
        "host_memory_total_mib": _whole(host["memory_total"], MIB),
        "host_cpu_percent": _whole(host["cpu_percent"]),
    }
    own_cell = _cell(sample["kernel"], sample["cell"]) if "kernel" in sample else {}
    devices = sample["devices"] if sample["status"] == "ok" else []  # a stalled sample has the last good readings
    return [shared | _device(device) | own_cell for device in devices] or [shared | own_cell]


def of_cell_start(kernel: str, cell: int, moment: float, *, simulated: bool) -> Row:
    return _stamp(moment, simulated) | _cell(kernel, cell) | {"status": CELL_START}


def _stamp(moment: float, simulated: bool) -> Row:
    return {
        "time": datetime.fromtimestamp(int(moment)).astimezone().isoformat(),
        "unix_time": int(moment),
        "host": encode_text(socket.gethostname()),
        "source": SIMULATED if simulated else MEASURED,
    }


def _cell(kernel: str, cell: int | None) -> Row:
    return {"kernel": encode_text(kernel), "cell": cell}


def _device(device: dict[str, Any]) -> Row:
    # The word keeps a spreadsheet from reading MIG's 1.10 as the number 1.1.
    row: Row = {"gpu": f"GPU {device['index']}", "gpu_name": encode_text(device["name"])}
    if device["error"]:
        return row | {"status": "error", "reason": encode_text(device["error"])}
    holders = sorted(map(_holder, device["holders"]), key=lambda holder: -(holder.mib or 0))
    if running := next((holder for holder in holders if holder.cell is not None), None):
        row |= _cell(running.name, running.cell)
    return row | {
        "memory_used_mib": _whole(device["memory_used"], MIB),
        "memory_total_mib": _whole(device["memory_total"], MIB),
        "utilization_percent": _whole(device["utilization"]),
        "holders": encode_holders(_largest(holders)),
        "temperature_c": _whole(device["temperature"]),
        "power_w": _whole(device["power"]),
        "throttled_by": encode_text(" and ".join(device["throttled_by"])),
    }


def _holder(holder: dict[str, Any]) -> Holder:
    # A server names its kernels without a PID, and a notebook's name alone does not show a restart.
    name = f"{holder['name']} ({min(holder['pids'])})" if holder["kernel_id"] and holder["pids"] else holder["name"]
    return Holder(name, _whole(holder["memory_used"], MIB), holder["cell"])


def _largest(holders: list[Holder]) -> list[Holder]:
    """Hundreds of names would outgrow a spreadsheet's cell, and fill the disk."""
    rest = holders[_NAMED_HOLDERS:]
    if len(rest) < 2:
        return holders
    sizes = [holder.mib for holder in rest if holder.mib is not None]
    return [*holders[:_NAMED_HOLDERS], Holder(f"{len(rest)} others", sum(sizes) if len(sizes) == len(rest) else None)]


def _whole(value: float | None, unit: int = 1) -> int | None:
    return None if value is None else round(value / unit)
