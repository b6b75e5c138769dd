"""The display cards on the PCI bus. Reading these files does not wake a sleeping card."""

from __future__ import annotations

import os
from typing import NamedTuple

from ipygpu.system.files import list_folder, read_text

_DISPLAY_CLASS = "0x03"
_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}


class Card(NamedTuple):
    vendor: str
    module: str | None
    folder: str

    @property
    def is_asleep(self) -> bool:
        return read_text(self.folder, "power/runtime_status").startswith("suspend")


def display_cards(root: str = "/") -> list[Card]:
    cards = []
    for address in list_folder(root, "sys/bus/pci/devices"):
        folder = os.path.join(root, "sys/bus/pci/devices", address)
        if not read_text(folder, "class").startswith(_DISPLAY_CLASS):
            continue
        if vendor := _VENDORS.get(read_text(folder, "vendor").strip()):
            link = os.path.join(folder, "driver")
            module = os.path.basename(os.readlink(link)) if os.path.islink(link) else None
            cards.append(Card(vendor, module, folder))
    return cards
