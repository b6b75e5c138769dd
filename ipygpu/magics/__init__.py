"""The magics. Each file holds one feature's, and imports that feature only when a magic runs."""

from __future__ import annotations

from IPython.core.interactiveshell import InteractiveShell

from ipygpu import session
from ipygpu.magics.common import Feature
from ipygpu.magics.core import GpuMagics
from ipygpu.magics.memory import MemoryMagics
from ipygpu.magics.pick import PickMagics
from ipygpu.magics.profile import ProfileMagics

_FEATURES: tuple[type[Feature], ...] = (GpuMagics, MemoryMagics, PickMagics, ProfileMagics)


def load(shell: InteractiveShell) -> None:
    if GpuMagics.__name__ in shell.magics_manager.registry:
        unload(shell)
    for feature in _FEATURES:
        magics = feature(shell)
        shell.register_magics(magics)
        magics.open()


def unload(shell: InteractiveShell) -> None:
    for feature in _FEATURES:
        if magics := shell.magics_manager.registry.pop(feature.__name__, None):
            magics.close()
            shell.configurables.remove(magics)
            for kind, names in magics.magics.items():
                for name in names:
                    shell.magics_manager.magics[kind].pop(name, None)
    session.current().close()
