"""What the driver says of each GPU, and which of them is CUDA's device N."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent import futures
from dataclasses import dataclass, field

from ipygpu.nvidia.nvml import Gpu, Nvml, UnavailableError
from ipygpu.system.processes import Identities, Identity
from ipygpu.system.tasks import spawn

_PATIENCE = 3.0
_latest: futures.Future[Reading] | None = None


@dataclass(frozen=True)
class Reading:
    gpus: tuple[Gpu, ...] = ()
    identities: Mapping[int, Identity | None] = field(default_factory=dict)
    reason: str | None = None
    """Why there are no GPUs."""


def read() -> Reading:
    """NVML counts its users, so opening and closing it here does not disturb `%gpuwatch`."""
    global _latest  # noqa: PLW0603 - a driver that hangs should cost one thread, and not one for each call
    if _latest is None or _latest.done():
        _latest = spawn(_ask)
    try:
        return _latest.result(_PATIENCE)
    except futures.TimeoutError:
        return Reading(reason=f"The NVIDIA driver did not answer within {_PATIENCE:g} s.")
    except Exception as error:  # noqa: BLE001 - the tensors are still worth showing
        return Reading(reason=f"The NVIDIA driver could not be asked: {type(error).__name__}: {error}")


def _ask() -> Reading:
    nvml = Nvml()
    try:
        gpus = tuple(nvml.gpus())
    except UnavailableError as error:
        return Reading(reason=str(error))
    finally:
        nvml.close()
    identities = Identities().of(client.pid for gpu in gpus for client in gpu.clients if client.pid != os.getpid())
    return Reading(gpus, identities, None if gpus else "The NVIDIA driver lists no GPU.")
