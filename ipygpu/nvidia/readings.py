"""What the driver says of each GPU. One thread makes every NVML call of this process.

A call into a hung driver can't be interrupted. With one thread, a hang costs that thread alone, and NVML is never
shut down in the middle of a call.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from ipygpu.nvidia.nvml import Gpu, Nvml, UnavailableError
from ipygpu.system.processes import Identities, Identity

STALL_SECONDS = 3.0
"""A driver that takes longer than this over one reading counts as hung."""


@dataclass(frozen=True)
class Reading:
    gpus: tuple[Gpu, ...] = ()
    identities: Mapping[int, Identity | None] = field(default_factory=dict)
    reason: str | None = None
    """Why there are no GPUs, as a sentence for the user."""
    problem: Literal["no-driver", "no-gpu", "error"] | None = None
    """The same, for code."""


class NvmlThread:
    """Takes readings on request. Unless someone keeps NVML open, it then closes NVML and ends.

    An open NVML keeps a laptop's GPU awake. No method waits for the driver.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._next_reading: futures.Future[Reading] | None = None
        self._kept_open_by: set[object] = set()
        self._busy_since: float | None = None
        # Only the thread touches these.
        self._nvml: Nvml | None = None
        self._identities = Identities()

    def request(self) -> futures.Future[Reading]:
        """A reading that begins after this call. Those who are waiting for one share it."""
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, daemon=True, name="ipygpu-nvml")
                thread.start()
                self._thread = thread
            if self._next_reading is None:
                self._next_reading = futures.Future()
            self._changed.notify()
            return self._next_reading

    def keep_open(self, user: object) -> None:
        """For one who will ask again soon, because opening NVML is slow."""
        with self._changed:
            self._kept_open_by.add(user)

    def release(self, user: object) -> None:
        with self._changed:
            self._kept_open_by.discard(user)
            self._changed.notify()

    def join(self, timeout: float) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def busy_seconds(self) -> float:
        """How long the driver has had the present job, or 0 if there is none."""
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next_reading or not self._kept_open_by)
                request, self._next_reading = self._next_reading, None
                if request is None and not (self._nvml and self._nvml.is_open):
                    self._thread = None
                    return
            self._busy_since = time.monotonic()
            reading = self._read() if request else Reading()
            # Closed before the answer, so that a caller who forks next does not do so in the middle of a call.
            if self._nvml and not self._kept_open_by:
                self._nvml.close()
            self._busy_since = None
            if request:
                request.set_result(reading)

    def _read(self) -> Reading:
        try:
            self._nvml = self._nvml or Nvml()
            gpus = tuple(self._nvml.gpus())
            identities = self._identities.of(client.pid for gpu in gpus for client in gpu.clients)
        except UnavailableError as error:
            return Reading(reason=str(error), problem="no-driver" if error.is_absent else "error")
        except Exception as error:  # noqa: BLE001 - shown to the user, and tried again at the next request
            reason = f"The NVIDIA driver could not be asked: {type(error).__name__}: {error}"
            return Reading(reason=reason, problem="error")
        if not gpus:
            return Reading(reason="The NVIDIA driver lists no GPU.", problem="no-gpu")
        return Reading(gpus, identities)


_threads_by_pid: dict[int, NvmlThread] = {}


def nvml_thread() -> NvmlThread:
    """It goes by the PID, because a forked worker inherits its parent's object without the thread."""
    return _threads_by_pid.setdefault(os.getpid(), NvmlThread())


def read() -> Reading:
    """One reading, or the reason that there is none. It gives up on a driver that is hung."""
    thread = nvml_thread()
    request = thread.request()
    timeout = STALL_SECONDS
    while timeout > 0:
        with suppress(futures.TimeoutError):
            return request.result(timeout)
        timeout = STALL_SECONDS - thread.busy_seconds()  # ours may have waited behind another reading
    return Reading(reason=f"The NVIDIA driver did not answer within {STALL_SECONDS:g} s.", problem="error")
