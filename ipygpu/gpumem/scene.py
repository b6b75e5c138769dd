"""Everything that is known of this process's memory at one moment."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ipygpu.frameworks.base.memory import Pool, Setting
from ipygpu.gpumem import accounts, census, frameworks, roots
from ipygpu.gpumem.accounts import Account
from ipygpu.gpumem.census import Census
from ipygpu.nvidia import libcuda, readings

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@dataclass(frozen=True)
class Scene:
    census: Census
    accounts: tuple[Account, ...] = ()
    pools: tuple[Pool, ...] = ()
    preallocating: Mapping[str, Setting] = field(default_factory=dict)
    """The frameworks that take most of a GPU at once, each with the setting that stops it."""
    reason: str | None = None
    """Why the driver gave no GPUs."""

    def pools_on(self, account: Account) -> list[Pool]:
        return [pool for pool in self.pools if pool.device == account.device]


def gather(shell: InteractiveShell | None, budget: float, cells: Mapping[str, int] | None = None) -> Scene:
    found = census.take(shell, budget, cells)
    reading, pools = readings.read(), frameworks.pools()
    named: Counter[str] = Counter()
    for holder in found.holders:
        named[holder.device] += holder.bytes
    settings = {name: it for name, framework in frameworks.FRAMEWORKS.items() if (it := framework.preallocation())}
    wanted = roots.packages(shell)  # TensorFlow imports JAX, which is then never started
    settings = {name: setting for name, setting in settings.items() if setting.is_late or name in wanted}
    drawn = accounts.draw_up(reading, libcuda.device_uuids(), pools, named, os.getpid())
    return Scene(found, drawn, tuple(pools), settings, reading.reason)
