"""The panel's readings as HTML and as text."""

from __future__ import annotations

import base64
import time
from typing import Any

from ipygpu.display import charts, html, text
from ipygpu.display.page import Mark, Page, Table
from ipygpu.display.words import size

_COLOURS = ("#3b8bd9", "#d9822b", "#2e9e4f", "#a463d6", "#d1568f", "#1fa5a5")
_SHORTEST_CHART_SECONDS = 30
_GREYS = {"desktop": "#7d8aa0", "unattributed": "#9a9a9a"}


def _memory_use(used: int | None, total: int | None) -> str:
    return "memory unknown" if used is None or not total else f"{size(used)} of {size(total)}"


def _holder_size(holder: dict[str, Any]) -> str:
    return "size unknown" if holder["memory_used"] is None else size(holder["memory_used"])


def _title(device: dict[str, Any]) -> str:
    return f"GPU {device['index']}: {device['name']}"


def _access(device: dict[str, Any]) -> str:
    return {True: "this kernel may use it", False: "hidden from this kernel", None: ""}[device["visible"]]


def _readings(device: dict[str, Any]) -> str:
    parts = []
    if device["utilization"] is not None:
        parts.append(f"{device['utilization']}% busy")
    if device["temperature"] is not None:
        parts.append(f"{device['temperature']} °C")
    if device["power"] is not None:
        limit = f" of {device['power_limit']:.0f}" if device["power_limit"] else ""
        parts.append(f"{device['power']:.0f}{limit} W")
    if device["throttled_by"]:
        parts.append(f"slowed by {' and '.join(device['throttled_by'])}")
    if device["memory_is_shared"]:
        parts.append("shares the host's RAM")
    return " · ".join(parts)


def _host(host: dict[str, Any]) -> str:
    cores = "core" if host["cpus"] == 1 else "cores"
    cpu = "" if host["cpu_percent"] is None else f" · CPU {host['cpu_percent']:.0f}% of {host['cpus']:g} {cores}"
    limits = " (within your limits)" if host["is_limited"] else ""
    return f"Host RAM {_memory_use(host['memory_used'], host['memory_total'])}{cpu}{limits}"


def chart(history: dict[str, Any], uuid: str, total: int | None) -> str:
    """Memory as an area and utilisation as a line. An image, since notebooks strip inline SVG."""
    # A point is the peak of a whole step, so the last one is drawn to its end, and even a single one shows.
    times = history["times"] + [last + history["step"] for last in history["times"][-1:]]
    series = {name: values + values[-1:] for name, values in history["devices"].get(uuid, {}).items()}
    end = times[-1] if times else 0
    span = min([*times[:1], end - _SHORTEST_CHART_SECONDS]), end
    gap = max(5, 3 * history["step"])
    memory = charts.runs(times, series["memory_used"], span, total, gap) if series and total else []
    busy = charts.runs(times, series["utilization"], span, 100, gap) if series else []
    stroke = 'fill="none" vector-effect="non-scaling-stroke"'
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 -3 100 104" preserveAspectRatio="none">'
        f'<path d="{charts.area(memory)}" fill="{_COLOURS[0]}" opacity="0.3"/>'
        f'<path d="{charts.line(memory)}" stroke="{_COLOURS[0]}" stroke-width="1.5" {stroke}/>'
        f'<path d="{charts.line(busy)}" stroke="#888" stroke-dasharray="3 2" {stroke}/></svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def to_html(sample: dict[str, Any], history: dict[str, Any], paused: str | None, *, has_button: bool) -> str:
    """`paused` says why no more updates will come."""
    devices = [
        {
            "title": _title(device),
            "access": _access(device),
            "is_hidden": device["visible"] is False,
            "error": device["error"],
            "amount": _memory_use(device["memory_used"], device["memory_total"]),
            "readings": _readings(device),
            "chart": chart(history, device["uuid"], device["memory_total"]),
            "holders": [
                {
                    "name": holder["name"],
                    "held": _holder_size(holder),
                    "colour": _GREYS.get(holder["kind"], _COLOURS[index % len(_COLOURS)]),
                    "percent": round(100 * (holder["memory_used"] or 0) / (device["memory_total"] or float("inf")), 1),
                }
                for index, holder in enumerate(device["holders"])
            ],
        }
        for device in sample["devices"]
    ]
    moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(sample["time"]))
    values = {"sample": sample, "devices": devices, "host": _host(sample["host"]), "moment": moment, "paused": paused}
    return html.template("panel").render(values, has_button=has_button)


def _table(device: dict[str, Any]) -> Table:
    memory = device["error"] or _memory_use(device["memory_used"], device["memory_total"])
    title = ", ".join(filter(None, [_title(device), memory, _readings(device), _access(device)]))
    return Table(title, (), tuple((holder["name"], _holder_size(holder)) for holder in device["holders"]))


def to_text(sample: dict[str, Any]) -> str:
    tables = tuple(map(_table, sample["devices"]))
    moment = time.strftime("%H:%M:%S", time.localtime(sample["time"]))
    lead = f"{'SIMULATED GPU' if sample['simulated'] else 'GPU'} readings at {moment}."
    headline = Mark("warning", sample["reason"]) if sample["reason"] else Mark("info", lead)
    return text.render(Page(headline, _host(sample["host"]), tables=tables))
