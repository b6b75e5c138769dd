"""Which GPUs this process may use. CUDA numbers devices in its own order, so only CUDA can say."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from concurrent.futures import Future

from ipygpu.doctor.gather import driver, subjects
from ipygpu.system.children import Children
from ipygpu.system.tasks import spawn

_Selection = tuple[str | None, str | None]
_NO_DEVICE = 100
_TIMEOUT_SECONDS = 30
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 600


class Visibility:
    """Asks in a child process, beside the sampler, since starting CUDA can take many seconds."""

    def __init__(self) -> None:
        self._known: dict[_Selection, frozenset[str | None]] = {}
        self._asking: tuple[Future[None], Children] | None = None
        self._retry: tuple[_Selection | None, float, float] = None, 0, 0
        """What was last asked, when to ask it again, and the pause before that."""

    def may_use(self, uuid: str) -> bool | None:
        selection = value, _ = _selection(os.environ)
        if uuid.startswith("MIG-"):  # unless they are named, CUDA picks among the instances
            return uuid in value if value and "MIG-" in value else None
        return True if value is None else uuid in self._known[selection] if selection in self._known else None

    def refresh(self) -> None:
        """Start asking, unless the answer is known, is on its way, or was refused a moment ago."""
        selection = _selection(os.environ)
        if selection[0] is None or selection in self._known or (self._asking and not self._asking[0].done()):
            return
        asked, due, pause = self._retry
        if asked != selection or time.monotonic() >= due:
            pause = min(2 * pause, _LAST_RETRY_SECONDS) if asked == selection else _FIRST_RETRY_SECONDS
            self._retry = selection, time.monotonic() + pause, pause
            children = Children()
            self._asking = spawn(lambda: self._ask(children)), children

    def cancel(self) -> None:
        if self._asking:
            self._asking[1].__exit__()

    def _ask(self, children: Children) -> None:
        subject = subjects.this_process()
        with children:
            answer = driver.ask("cuda", subject, children, _TIMEOUT_SECONDS)
        if answer.status in (0, _NO_DEVICE):  # any other failure says nothing of which are hidden
            self._known[_selection(subject.env)] = frozenset(device.uuid for device in answer.devices)


def _selection(env: Mapping[str, str]) -> _Selection:
    return env.get("CUDA_VISIBLE_DEVICES"), env.get("CUDA_DEVICE_ORDER")
