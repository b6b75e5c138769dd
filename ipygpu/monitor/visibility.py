"""Which GPUs this process may use. CUDA numbers devices in its own order, so only CUDA can say."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

from ipygpu.frameworks.base.variables import variables_in_effect
from ipygpu.nvidia import libcuda, probe
from ipygpu.nvidia.libraries import stem_of
from ipygpu.system.children import Children
from ipygpu.system.loader import loaded_by
from ipygpu.system.tasks import spawn

_NO_DEVICE = 100
_TIMEOUT_SECONDS = 30
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 600


class _Selection(NamedTuple):
    visible_devices: str | None
    device_order: str | None

    @classmethod
    def of(cls, env: Mapping[str, str]) -> _Selection:
        return cls(env.get("CUDA_VISIBLE_DEVICES"), env.get("CUDA_DEVICE_ORDER"))


class Visibility:
    """Asks in a child process, beside the sampler, since starting CUDA can take many seconds."""

    def __init__(self) -> None:
        self._visible_uuids: dict[_Selection, frozenset[str | None]] = {}
        self._question: Future[None] | None = None
        self._children = Children()
        self._last_asked: _Selection | None = None
        self._retry_pause = 0
        self._retry_at = 0.0

    def may_use(self, uuid: str) -> bool | None:
        """None where it is not known."""
        in_cuda = libcuda.device_uuids().values()
        if not in_cuda:
            return self._would_be_selected(uuid)
        # CUDA has started, and read the variables then. What they say now has no effect.
        if uuid.partition("-")[2] in in_cuda:
            return True
        return False if uuid.startswith("GPU-") else None  # an old driver gives an instance its card's UUID

    def refresh(self) -> None:
        """Start asking, unless the answer is known, is on its way, or was refused a moment ago."""
        selection = _Selection.of(os.environ)
        is_asking = self._question is not None and not self._question.done()
        if selection.visible_devices is None or selection in self._visible_uuids or is_asking:
            return
        if libcuda.device_uuids():
            return
        if selection != self._last_asked:
            self._retry_pause = _FIRST_RETRY_SECONDS
        elif time.monotonic() >= self._retry_at:
            self._retry_pause = min(2 * self._retry_pause, _LAST_RETRY_SECONDS)
        else:
            return
        self._last_asked = selection
        self._retry_at = time.monotonic() + self._retry_pause
        self._question = spawn(self._ask)

    def close(self) -> None:
        self._children.close()

    def _would_be_selected(self, uuid: str) -> bool | None:
        selection = _Selection.of(os.environ)
        named = selection.visible_devices
        if uuid.startswith("MIG-"):  # unless they are named, CUDA picks among the instances
            return uuid in named if named and "MIG-" in named else None
        if named is None:
            return True
        is_known = selection in self._visible_uuids and uuid.startswith("GPU-")  # NVML may have given no UUID
        return uuid in self._visible_uuids[selection] if is_known else None

    def _ask(self) -> None:
        env = variables_in_effect()
        answer = probe.ask(
            "cuda",
            python=sys.executable,
            env=env,
            cwd=None,
            children=self._children,
            timeout=_TIMEOUT_SECONDS,
            path=next((path for path in loaded_by(os.getpid()) if stem_of(path) == "cuda"), None),
        )
        if answer.status in (0, _NO_DEVICE):  # any other failure says nothing of which are hidden
            self._visible_uuids[_Selection.of(env)] = frozenset(device.uuid for device in answer.devices)
