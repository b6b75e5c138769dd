"""How a cell's figures are written."""

from __future__ import annotations

from ipygpu import frameworks
from ipygpu.display.page import Mark
from ipygpu.display.words import size
from ipygpu.frameworks.base.memory import HOST
from ipygpu.gpumem.tracking.meters import Meter, Usage

SAMPLED_PEAK_NOTE = Mark("info", "≥ marks a peak that was only sampled, and may have been higher.")


def meter_title(meter: Meter) -> str:
    return f"{frameworks.title(meter.framework)} on {meter.device}" if meter.framework else "this kernel's RAM"


def device_title(device: str) -> str:
    return "RAM" if device == HOST else device


def signed_size(change: int) -> str:
    if not change:
        return "0"
    return f"+{size(change)}" if change > 0 else f"-{size(-change)}"


def peak_text(usage: Usage) -> str:
    return f"≥ {size(usage.peak)}" if usage.peak_is_sampled else size(usage.peak)
